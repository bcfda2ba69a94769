// RUN: opc opt %s -p split-scans

graph.func @long(%x: i64[2000], %y: f32[2000]) version 1 {
  %sums = graph.scan %x kind "sum" axis 0 : i64[2000]
  %products = graph.scan %y kind "prod" axis 0 : f32[2000]
  graph.return %sums, %products
}
// CHECK: graph.reduce %x kind "sum" axes [0] every 512 partial : i64[4]
// CHECK: graph.scan {{.*}} kind "sum" axis 0 : i64[4]
// CHECK: graph.scan {{.*}} kind "sum" axis 0 every 512 : i64[2000]
// CHECK: graph.scan %y kind "prod" axis 0 :
