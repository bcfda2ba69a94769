/* The text of each thread's last error. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "library.h"

static _Thread_local char text[1024];

static void add(const char *format, va_list values) {
    size_t used = strlen(text);
    vsnprintf(text + used, sizeof text - used, format, values);
}

void opc_add_text(const char *format, ...) {
    va_list values;
    va_start(values, format);
    add(format, values);
    va_end(values);
}

int opc_fail(int error, const char *format, ...) {
    va_list values;
    snprintf(text, sizeof text, "%s: ", opc_this.name);
    va_start(values, format);
    add(format, values);
    va_end(values);
    return error;
}

const char *opc_error_text(void) { return text; }
