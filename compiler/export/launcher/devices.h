/* A library's GPU. Each function gives OPC_OK, or sets the error text. */
#ifndef OPC_DEVICES_H
#define OPC_DEVICES_H

#include "driver.h"
#include "library.h"

extern opc_driver opc_gpu;

/* Turns a status into `error`, with the vendor's message. */
int opc_report(opc_status status, int error, const char *doing);

/* Opens the driver if need be, and gives this thread's context. Nothing else works before it. */
int opc_find_context(opc_context *context);

/* The best that the current device runs. */
int opc_choose_target(const opc_target **target);

#endif
