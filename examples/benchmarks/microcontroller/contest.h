/* What each contestant offers. */
void contestant_init(void);
int contestant_predict(const float *x);
void contestant_learn(const float *x, int label);
