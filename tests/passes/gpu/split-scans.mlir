// RUN: opc opt %s -p split-scans

graph.func @long(%x: f32[1000]) version 1 {
  %sums = graph.scan %x kind "sum" axis 0 : f32[1000]
  %products = graph.scan %x kind "prod" axis 0 : f32[1000]
  graph.return %sums, %products
}
// CHECK: graph.scan {{.*}} kind "sum" axis 1 : f32[32, 32]
// CHECK: graph.scan {{.*}} kind "sum" axis 0 : f32[32, 1]
// CHECK: graph.add
// CHECK: graph.scan %x kind "prod"
