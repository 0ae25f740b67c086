/* Two slots of flash. Here they are a file on the host, which is then also a dump of them. */
#ifndef SLOTS_H
#define SLOTS_H

#include "edgepc_model.h"

edgepc_flash slots_open(const char *path);

#endif
