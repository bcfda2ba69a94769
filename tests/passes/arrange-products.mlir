// RUN: opc opt %s -p arrange-products

graph.func @thin(%a: f32[n, 8], %v: f32[8, 1]) version 1 {
  %y = graph.matmul %a, %v : f32[n, 1]
  graph.return %y
}
// CHECK-NOT: graph.matmul
// CHECK: graph.reduce
