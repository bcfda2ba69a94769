// Version 5 of the graph text. Later versions of opc must go on reading this file as it is.
graph.func @version5(%x: f64[n], %a: f64[2, 2], %bits: u64[2], %w: complex) version 5 {
  graph.guard that [n >= 3]

  // The indices of the positive elements.
  %zero = graph.full value 0.0 : f64[]
  %positive = graph.greater %x, %zero : bool[n]
  %ones = graph.cast %positive : i64[n]
  %sum = graph.reduce %ones kind "sum" axes [0] : i64[1]
  %count = graph.reshape %sum : i64[]
  graph.bind %count named "k" clamp n
  %where = graph.nonzero %positive : i64[k]

  // Order, and windows.
  %top = graph.sort %x axis 0 start n - 2 : f64[2]
  %order = graph.argsort %x axis 0 : i64[n]
  %rank = graph.full value 1 : i64[1]
  %parted = graph.partition %x, %rank axis 0 : f64[n]
  %second = graph.slice %parted start [1] step [1] : f64[1]
  %parting = graph.argpartition %x, %rank axis 0 : i64[n]
  %second_at = graph.slice %parting start [1] step [1] : i64[1]
  %places = graph.searchsorted %top, %x side "right" : i64[n]
  %pairs = graph.window %x axis 0 stride 1 dilation 2 : f64[n - 2, 2]

  // Complex numbers, and their transform.
  %z = graph.complex %x, %zero : c128[n]
  %turned = graph.multiply %z, %w : c128[n]
  %spectrum = graph.fft %turned axis 0 inverse power 1.0 : c128[n]
  %real = graph.real %spectrum : f64[n]
  %imag = graph.imag %spectrum : f64[n]

  // Linear algebra.
  %transposed = graph.transpose %a axes [1, 0] : f64[2, 2]
  %gram = graph.matmul %transposed, %a : f64[2, 2]
  %solution, %solved = graph.solve %a, %gram : f64[2, 2], bool[]
  %sign, %log, %det, %found = graph.slogdet %a : f64[], f64[], f64[], bool[]
  %lower, %factored = graph.cholesky %gram : f64[2, 2], bool[]
  %q, %r, %reflected = graph.qr %a : f64[2, 2], f64[2, 2], bool[]
  %values, %vectors, %converged = graph.eigh %gram upper : f64[2], f64[2, 2], bool[]
  %roots, %modes, %settled = graph.eig %a : c128[2], c128[2, 2], bool[]
  %u, %singular, %vh, %split = graph.svd %a : f64[2, 2], f64[2], f64[2, 2], bool[]
  %cutoff = graph.full value 1.0e-15 : f64[1, 1]
  %inverse, %inverted = graph.pinv %a, %cutoff : f64[2, 2], bool[]

  // Bits, and special functions.
  %set = graph.bitwise_count %bits : u64[2]
  %common = graph.gcd %bits, %set : u64[2]
  %parity = graph.reduce %bits kind "bitwise_xor" axes [0] : u64[1]
  %raw = graph.bitcast %x : i64[n]
  %halves = graph.reinterpret %bits : u32[4]
  %nothing = graph.full value 0 : u64[]
  %drawn = graph.philox %nothing, %nothing, %nothing : u64[]
  %gamma = graph.special %top kind "gamma" : f64[2]

  graph.return %where, %top, %order, %second, %second_at, %places, %pairs, %real, %imag, %solution, %det, %lower, %r, %values, %roots, %singular, %inverse, %common, %parity, %raw, %halves, %drawn, %gamma
}
