/* asin, acos, atan and atan2. */

#if FLOAT && !NARROW
/* asin(x) for 0 <= x < 1/2. From there up it is acos(x) / 2, as asin(sqrt((1 - x) / 2)). */
OPC_INLINE V opc_asin_folded_V(V x) {
    V square = opc_smaller_V(x * x, opc_affine_V(x, -0.5, 0.5));
    /* The root is the slowest step, and small angles are common. */
    if (opc_any_reaches_V(x, 0.5)) x = opc_select_V(x < 0.5f, x, opc_sqrt_V(square));
    return opc_fma_V(x * square, opc_asin_polynomial_V(square), x);
}

OPC_INLINE V opc_asin_V(V x) {
    V size = opc_abs_V(x), angle = opc_asin_folded_V(size);
    V outer = opc_affine_V(angle, -2, OPC_PI / 2);
    return opc_flip_sign_V(opc_select_V(size < 0.5f, angle, outer), x);
}

OPC_INLINE V opc_acos_V(V x) {
    V size = opc_abs_V(x), angle = opc_flip_sign_V(opc_asin_folded_V(size), x);
    V outer = opc_add_multiple_V(opc_zero_unless_V(x < 0, opc_splat_V(OPC_PI)), angle, 2);
    return opc_select_V(size < 0.5f, (T)(OPC_PI / 2) - angle, outer);
}

/* atan(ratio) for a ratio in [0, 1], or atan(1 / ratio) where `steep`. */
OPC_INLINE V opc_atan_folded_V(V ratio, M steep) {
    V square = ratio * ratio;
    V angle = opc_fma_V(ratio * square, opc_atan_polynomial_V(square), ratio);
    return opc_select_V(steep, (T)(OPC_PI / 2) - angle, angle);
}

OPC_INLINE V opc_atan_V(V x) {
    V size = opc_abs_V(x);
    V ratio = opc_at_most_V(size, 1) / opc_at_least_V(size, 1);
    return opc_flip_sign_V(opc_atan_folded_V(ratio, size > 1), x);
}

OPC_INLINE V opc_atan2_V(V y, V x) {
    V rise = opc_abs_V(y), run = opc_abs_V(x);
    V ratio = opc_smaller_V(rise, run) / opc_larger_V(run, rise); /* A NaN reaches one side. */
    /* C99 takes 0 / 0 for 0, and inf / inf for 1. */
    ratio = opc_select_V(rise == run, opc_zero_unless_V(run > 0, opc_splat_V(1)), ratio);
    V angle = opc_atan_folded_V(ratio, rise > run);
    return opc_flip_sign_V(opc_select_V(opc_signbit_V(x), (T)OPC_PI - angle, angle), y);
}
#endif
