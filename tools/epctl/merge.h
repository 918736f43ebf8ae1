/* Adds a replaced daemon's reply to that of the serving one, so that a command sees one node. */
#ifndef EPD_EPCTL_MERGE_H
#define EPD_EPCTL_MERGE_H

#include "proto/packet.h"

/* Both are a Listing, or both a DaemonStatus, and were unpacked. Parts of `more` move to `all`. */
int merge_reply(Wire__Packet *all, Wire__Packet *more);

#endif
