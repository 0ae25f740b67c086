/* The names of features, categories and classes. */
#include "edgepc_internal.h"

const char *edgepc_feature_name(int feature)
{
    return feature >= 0 && feature < EDGEPC_FEATURES ? edgepc_features[feature].name : NULL;
}

const char *edgepc_class_name(const edgepc_state *state, int label)
{
    if (label < 0 || label >= EDGEPC_CLASSES) {
        return NULL;
    }
    return label < EDGEPC_KNOWN_CLASSES ? edgepc_classes[label].name
                                        : state->saved.names[label - EDGEPC_KNOWN_CLASSES];
}

int edgepc_name_class(edgepc_state *state, int label, const char *name)
{
    if (label < EDGEPC_KNOWN_CLASSES || label >= EDGEPC_CLASSES) {
        return EDGEPC_BAD_LABEL;
    }
    const size_t length = strlen(name);
    if (length == 0 || length >= EDGEPC_NAME_BYTES) {
        return EDGEPC_BAD_NAME;
    }
    for (int other = 0; other < EDGEPC_CLASSES; other++) {
        if (other != label && strcmp(edgepc_class_name(state, other), name) == 0) {
            return EDGEPC_BAD_NAME;
        }
    }
    memmove(state->saved.names[label - EDGEPC_KNOWN_CLASSES], name, length + 1);
    return EDGEPC_OK;
}

float edgepc_category(int feature, const char *category)
{
    if (feature < 0 || feature >= EDGEPC_FEATURES || edgepc_features[feature].categories == NULL) {
        return NAN;
    }
    for (int index = 0; index < edgepc_features[feature].size; index++) {
        if (strcmp(edgepc_features[feature].categories[index], category) == 0) {
            return (float)index;
        }
    }
    return NAN;
}
