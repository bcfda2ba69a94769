/* The inverses of erf and of the normal distribution. They use no FMA, so they have the same bits
 * on every target, and so do the normal draws that are made with them. */

#if FLOAT && !NARROW
/* Horner's rule. The upper terms run as two chains in x^2, which halves the latency. */
OPC_INLINE V opc_portable_polynomial_V(V x, const T *terms, int count) {
    int k = count - 1;
    V square = x * x, upper = opc_splat_V(terms[k--]), lower = opc_splat_V(terms[k--]);
#if !GPU
#ifndef __clang__
#pragma GCC unroll 16
#endif
#endif
    for (; k > 2; k -= 2) {
        upper = upper * square + terms[k];
        lower = lower * square + terms[k - 1];
    }
    V sum = upper * x + lower;
#if !GPU
#ifndef __clang__
#pragma GCC unroll 4
#endif
#endif
    for (; k >= 0; k--) sum = sum * x + terms[k];
    return sum;
}

OPC_INLINE V opc_portable_log_V(V x) {
    V e, f = opc_decompose_V(x, &e) - 1;
    V s = f / (2 + f), square = s * s;
    return e * (T)OPC_LN2 + (f + s * (square * opc_portable_log_polynomial_V(square) - f));
}

/* factor erfinv(x), where `rest` is 1 - x^2 and has kept its digits. With w = -log(rest), the
 * result is nearly linear in w at first, and nearly sqrt(w) in the tail. */
OPC_INLINE V opc_scaled_erfinv_V(V x, V rest, T factor) {
    V w = -opc_portable_log_V(rest);
    V y = x * (factor * opc_erfinv_polynomial_V(w - 3.125f));
    if (opc_any_reaches_V(w, 6.25f)) {
        V root = opc_sqrt_V(w), t = 1 / opc_sqrt_V(opc_at_most_V(root, 2 * OPC_BIAS_V));
        V tail = root * (factor * opc_erfinv_tail_polynomial_V(t - 0.4375f));
        y = opc_select_V(w < 6.25f, y, opc_copysign_V(tail, x));
    }
    return y;
}

OPC_INLINE V opc_erfinv_V(V x) { return opc_scaled_erfinv_V(x, (1 - x) * (1 + x), 1); }

OPC_INLINE V opc_ndtri_V(V p) {
    return opc_scaled_erfinv_V(2 * p - 1, 4 * p * (1 - p), 1.41421356237309504880);
}
#endif
