// RUN: opc opt %s -p arrange-attention --target hip

// CHECK: %e = graph.exp
// CHECK: graph.matmul %e, %v
// CHECK-NEXT: graph.multiply
graph.func @attention(%q: f32[64, 8], %k: f32[8, 64], %v: f32[64, 8]) {
  %s = graph.matmul %q, %k : f32[64, 64]
  %peak = graph.reduce %s kind "max" axes [1] : f32[64, 1]
  %shifted = graph.subtract %s, %peak : f32[64, 64]
  %e = graph.exp %shifted : f32[64, 64]
  %total = graph.reduce %e kind "sum" axes [1] : f32[64, 1]
  %p = graph.divide %e, %total : f32[64, 64]
  %o = graph.matmul %p, %v : f32[64, 8]
  graph.return %o
}
