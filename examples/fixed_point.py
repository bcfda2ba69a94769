"""Q7.8 fixed point that saturates, over int16.

Run it, or ship it:
    opc build examples/fixed_point.py:mix --arg 'q8[n]' --arg 'q8[n]' --name mix -o mix
"""

import numpy as np

import opc

q8 = opc.register_dtype("q8", np.int16)


def saturated(value):
    return f"""
        const int32_t wide = {value};
        out = wide > INT16_MAX ? INT16_MAX : wide < INT16_MIN ? INT16_MIN : wide;
    """


# A saturating sum depends on its order, so add gets no identity, and there is no `sum`.
opc.register_op("add", q8, body=saturated("a + b"))
opc.register_op("subtract", q8, body=saturated("a - b"))
opc.register_op("multiply", q8, body=saturated("(a * b + 128) >> 8"))
opc.register_op("divide", q8, body=saturated("b ? a * 256 / b : a * 32768"))
opc.register_op("maximum", q8, body="out = a > b ? a : b;", identity=-32768)
opc.register_op("cast", q8, result=opc.float32, body="out = a / 256.0f;")
opc.register_op(
    "cast",
    opc.float32,
    result=q8,
    body="out = isnan(a) ? 0 : rintf(fminf(fmaxf(a * 256, INT16_MIN), INT16_MAX));",
)


def mix(voice, music):
    return voice * 1.5 + music * 0.25


def main():
    voice = opc.astype(np.float32([1, -2.5, 100]), q8)
    music = np.int16([256, 512, 1024]).view(q8)  # The same bytes, now known to be q8.
    print(opc.astype(opc.jit(mix)(voice, music), opc.float32))  # The last one saturates.


if __name__ == "__main__":
    main()
