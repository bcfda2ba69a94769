/* Arithmetic on sizes and indices, and the host plan's checks. */

OPC_INLINE i64 opc_min(i64 a, i64 b) { return a < b ? a : b; }

OPC_INLINE i64 opc_max(i64 a, i64 b) { return a > b ? a : b; }

OPC_INLINE i64 opc_floordiv(i64 a, i64 b) {
    if (b == 0 || b == -1) return a * b;
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

OPC_INLINE int opc_identical(f64 a, f64 b) {
    return a != a ? b != b : a == b && !__builtin_signbit(a) == !__builtin_signbit(b);
}

/* For bounding an expression without overflowing. */
OPC_INLINE f64 opc_magnitude(i64 a) { return __builtin_fabs((f64)a); }
