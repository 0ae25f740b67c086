/* The power of a window's samples in bands of frequency.
 *
 * A window holds any number of samples, so each frequency is measured on its own, and not by an FFT.
 * That needs no tables and no RAM, but the time grows with the square of that number.
 */
#include "edgepc_signals.h"

#if EDGEPC_SIGNALS > 0

#define PI 3.14159265f

/* Of the frequency that makes so many cycles in the window, by Reinsch's form of Goertzel's algorithm.
 * That form is accurate up to a quarter of the rate. Negating every other sample mirrors the rest. */
static float power_at(const float *centred, int count, int cycles)
{
    const int is_mirrored = 4 * cycles > count;
    const float sign = is_mirrored ? -1.0f : 1.0f;
    const int half_cycles = is_mirrored ? count - 2 * cycles : 2 * cycles;
    const float sine = sinf(0.5f * PI * (float)half_cycles / (float)count);
    const float pull = 4.0f * sine * sine;
    float speed = count % 2 ? sign * centred[0] : 0.0f;
    float position = speed;
    for (const float *pair = centred + count % 2; pair != centred + count; pair += 2) {
        speed += pair[0] - pull * position;
        position += speed;
        speed += sign * pair[1] - pull * position;
        position += speed;
    }
    const float squared = speed * speed + pull * position * (position - speed);
    return 2.0f * squared / ((float)count * (float)count);
}

void edgepc_band_powers(const edgepc_summary *summary, const float *centred, int count, float period,
                        float *powers)
{
    const float duration = (float)count * period; /* turns Hz into cycles in the window */
    for (int band = 0; band < summary->bands; band++) {
        powers[band] = summary->edges[band + 1] * period > EDGEPC_HIGHEST_BAND ? NAN : 0.0f;
    }
    for (int cycles = 1; cycles <= count / 2; cycles++) {
        const float power = edgepc_larger(power_at(centred, count, cycles), 0.0f);
        /* A frequency stands for all within half a cycle of it, so one near an edge is shared. */
        for (int band = 0; band < summary->bands; band++) {
            const float from = edgepc_larger(summary->edges[band] * duration, (float)cycles - 0.5f);
            const float to = edgepc_smaller(summary->edges[band + 1] * duration, (float)cycles + 0.5f);
            if (to > from) {
                powers[band] += (to - from) * power;
            }
        }
    }
}

#endif
