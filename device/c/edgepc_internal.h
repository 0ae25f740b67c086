/* What the runtime's files offer each other, from the lowest layer up. */
#ifndef EDGEPC_INTERNAL_H
#define EDGEPC_INTERNAL_H

#include "edgepc_circuit.h"

#ifdef __cplusplus
extern "C" {
#endif

/* edgepc_inputs.c */

int edgepc_row_is_valid(const float *x);
/* A feature's value with a code replaced, and with an unknown category as NAN. */
float edgepc_decoded(int feature, float value);
/* Fills the scratch space's values from a valid row. Returns the log-Jacobian. */
float edgepc_read_row(edgepc_scratch *scratch, const edgepc_input *inputs, const float *x);
void edgepc_drop_glitches(edgepc_scratch *scratch, const edgepc_input *inputs);

/* edgepc_gaussian.c and edgepc_multivariate.c
 *
 * `value` is a unit's log-density for the row in the scratch space, and `learn` adds that row to it.
 * `mix` makes a unit `kept` of its own rows plus `share` of the rows of a source. */

float edgepc_gaussian_value(const edgepc_scratch *scratch, const edgepc_block *leaf, const float *record);
void edgepc_gaussian_learn(const edgepc_scratch *scratch, const edgepc_block *leaf, float *record,
                           float flow);
void edgepc_gaussian_mix(const edgepc_block *leaf, float *record, float kept, const float *source,
                         float share);

/* A multivariate unit's record, with the prior spread that its factor contains. */
typedef struct {
    const edgepc_block *leaf;
    const float *record;
    const float *spread;
} edgepc_unit;

float edgepc_multivariate_value(edgepc_scratch *scratch, const edgepc_block *leaf, const float *record);
void edgepc_multivariate_learn(edgepc_scratch *scratch, const edgepc_block *leaf, float *record, float flow);
void edgepc_multivariate_mix(edgepc_scratch *scratch, float *record, const float *spread, float kept,
                             const edgepc_unit *source, float share);
/* Adds a multiple of a unit's scatter to a triangle. */
void edgepc_add_scatter(edgepc_scratch *scratch, const edgepc_unit *unit, float weight, float *total);
void edgepc_change_spread(edgepc_scratch *scratch, const edgepc_block *leaf, float *record,
                          const float *before, const float *after);

/* edgepc_evaluate.c */

/* Fills the scratch space's units for the row in its values. Returns the root's units. */
const float *edgepc_evaluate(edgepc_scratch *scratch, const edgepc_piece *piece, const float *records);
/* For a sum unit: the highest value among its children. */
float edgepc_highest_child(const float *units, const edgepc_piece *piece, const edgepc_block *sum, int unit);
/* For an einsum: puts exp(value - highest) of the left units in `first`, and of the right ones in `second`.
 * Returns the sum of the two highest values. */
float edgepc_exponentiate_children(edgepc_scratch *scratch, const edgepc_piece *piece,
                                   const edgepc_block *einsum);
float edgepc_total(const float *values, int count);
float edgepc_add_logs(float a, float b);

/* edgepc_local.c */

int edgepc_has_updates(const edgepc_state *state);
int edgepc_has_class(const edgepc_state *state, int label);
/* In proportion to the class's prior probability; 0 for one that has not started. */
float edgepc_prior_of(const edgepc_state *state, int label);
int edgepc_class_count(const edgepc_state *state);
int edgepc_learner_of(int label);
/* Where a learner's records start among the state's. */
int edgepc_learner_start(int learner);
/* The piece that a learner is built like, or NULL if it is unused. */
const edgepc_piece *edgepc_shape_of(const edgepc_state *state, int learner);

/* Works on one unit of a learner, given its record and that of the unit that it is built like. */
typedef void (*edgepc_visitor)(edgepc_state *state, int learner, const edgepc_block *block, float *record,
                               const float *origin);
/* Visits the units from the cursor on, until the work passes a limit. Returns 1 at the end. */
int edgepc_visit_units(edgepc_state *state, int32_t *cursor, uint32_t most_work, edgepc_visitor visit);

/* edgepc_predict.c */

/* Brings `latest` up to date. Returns 0 if the row is invalid. */
int edgepc_evaluate_row(edgepc_state *state, const float *x);
/* From `latest`: the probabilities of all branches, into the scratch space's proba. */
void edgepc_posterior_of_all(edgepc_state *state);
/* Mixes the factory's probabilities into those, and leaves them in the scratch space's factory_proba. */
void edgepc_blend(edgepc_state *state);
/* The probability of the classes that the factory has. */
float edgepc_known_share(const float *proba);
int edgepc_best(const float *values);
void edgepc_normalise(float *proba);

/* edgepc_pooling.c */

/* The spread that a multivariate record of the local branch contains just now. */
const float *edgepc_spread_of(const edgepc_state *state, const edgepc_block *leaf, const float *record);
void edgepc_reset_spreads(edgepc_state *state);
int edgepc_pooling_is_due(uint32_t learned);
/* For when the statistics change under a pooling that has gathered some of them. */
void edgepc_restart_gathering(edgepc_state *state);
void edgepc_advance_pooling(edgepc_state *state, uint32_t most_work);

/* edgepc_verdicts.c and edgepc_trust.c */

/* Weighs a labelled row's evidence about its label, the factory and the ground. Returns its worth. */
float edgepc_judge_row(edgepc_state *state, int label, int claimed, int is_right);
/* Judges the latest row, and moves the trust and the running scores. Returns what the row counts for. */
float edgepc_score_row(edgepc_state *state, int label);
/* Gives back the trust that a class's rows have cost, and clears its record. */
void edgepc_clear_record(edgepc_state *state, int label);

/* edgepc_flow.c */

/* Adds the row in the scratch space to the class with this label, as `worth` rows. */
void edgepc_descend(edgepc_state *state, int label, float worth);

/* edgepc_mixing.c */

/* A unit to take rows from. */
typedef struct {
    const float *record;
    int is_local;       /* then it holds a pooled spread, and not the bundle's */
    float pseudo_share; /* see edgepc_learner */
    float share;        /* of its rows */
} edgepc_source;

/* Makes a unit of a learner `kept` of its own rows, plus those of the source. */
void edgepc_mix_unit(edgepc_state *state, int learner, const edgepc_block *block, float *record, float kept,
                     const edgepc_source *source);

/* edgepc_forgetting.c */

/* Decides what the classes forget after a row of this class. */
void edgepc_plan_forgetting(edgepc_state *state, int label);
/* Does one update's part of the forgetting and pooling that are under way. */
void edgepc_advance_review(edgepc_state *state);
void edgepc_finish_review(edgepc_state *state);

/* edgepc_classes.c */

/* Makes a learner of the bundle's classes as it is before any update. */
void edgepc_restart_learner(edgepc_state *state, int learner);
void edgepc_start_class(edgepc_state *state, int label, int donor_label);

/* edgepc_gauges.c and edgepc_alarm.c */

void edgepc_reset_gauges(edgepc_state *state);
int edgepc_may_learn(const edgepc_state *state);
/* Tells the alarm of a row that is about to be learned. */
void edgepc_note_lesson(edgepc_state *state, const float *x);

/* edgepc_init.c */

void edgepc_become_as_exported(edgepc_state *state);

/* edgepc_check.c */

/* Whether the runtime can work on this state without leaving its arrays or meeting a NAN. */
int edgepc_is_sound(const edgepc_state *state);

#ifdef __cplusplus
}
#endif

#endif
