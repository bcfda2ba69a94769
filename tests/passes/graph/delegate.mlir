// RUN: opc opt %s -p delegate

// Without `jit`, only what has no program of opc's goes to NumPy. It makes no unused vectors.
// CHECK-LABEL: @values
// CHECK-NEXT: graph.cholesky %a
// CHECK-NEXT: graph.gufunc %l named "linalg.eigvalsh" options [0] : f64[n], bool[]
// CHECK-NOT: graph.eigh
graph.func @values(%a: f64[n, n]) version 5 {
  %l, %positive = graph.cholesky %a : f64[n, n], bool[]
  %w, %v, %ok = graph.eigh %l : f64[n], f64[n, n], bool[]
  graph.return %w
}
