// Prints the class of a row each second. Send a digit over the serial port to teach that class.
#include <edgepc_model.h>

static edgepc_state state;

// Replace this with your sensors. NAN is a missing value.
static float readFeature(int)
{
    return NAN;
}

void setup()
{
    Serial.begin(115200);
    edgepc_init(&state);
}

void loop()
{
    float x[EDGEPC_FEATURES];
    for (int feature = 0; feature < EDGEPC_FEATURES; feature++) {
        x[feature] = readFeature(feature);
    }
    const int best = edgepc_predict(&state, x, NULL);
    Serial.println(best >= 0 ? edgepc_class_name(&state, best) : "a value is out of range");
    const int key = Serial.read();
    if (key >= '0' && key <= '9' && edgepc_update(&state, x, key - '0') != EDGEPC_OK) {
        Serial.println("not learned");
    }
    delay(1000);
}
