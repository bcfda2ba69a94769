// RUN: opc opt %s -p split-products

graph.func @deep(%a: f32[32, 2100], %b: f32[2100, 48]) version 1 {
  %y = graph.matmul %a, %b : f32[32, 48]
  graph.return %y
}
// CHECK-LABEL: @deep
// CHECK: graph.matmul {{.*}} : f32[16, 32, 48]
// CHECK: graph.reduce
// CHECK: graph.slice {{.*}} : f32[52, 48]
// CHECK: graph.matmul {{.*}} : f32[32, 48]
// CHECK: graph.add

graph.func @many_tiles(%a: f32[2048, 2048], %b: f32[2048, 2048]) version 1 {
  %y = graph.matmul %a, %b : f32[2048, 2048]
  graph.return %y
}
// CHECK-LABEL: @many_tiles
// CHECK-NOT: graph.reduce
