/* The functions of C's math.h that differ from NumPy's, for users' bodies. */

#if FLOAT
OPC_INLINE V opc_fmax_V(V a, V b) { return opc_select_V((M)(a > b) | (M)(b != b), a, b); }

OPC_INLINE V opc_fmin_V(V a, V b) { return opc_select_V((M)(a < b) | (M)(b != b), a, b); }

OPC_INLINE V opc_round_away_V(V x) {
    const V whole = opc_trunc_V(x), away = whole + opc_copysign_V(opc_splat_V(1), x);
    return opc_select_V((M)(opc_abs_V(x - whole) >= opc_splat_V(0.5)), away, whole);
}
#endif
