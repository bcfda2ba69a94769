// RUN: opc opt %s -p split-scatters

graph.func @long(%counts: i64[10], %sums: f64[10], %ones: i64[100001], %weights: f64[100001], %at: i64[100001]) version 1 {
  %a = graph.scatter %counts, %ones, %at axes [0] kind "sum" : i64[10]
  %b = graph.scatter %sums, %weights, %at axes [0] kind "sum" : f64[10]
  graph.return %a, %b
}
// CHECK: graph.scatter {{.*}} axes [1] kind "sum" : i64[2, 10]
// CHECK: graph.reduce {{.*}} kind "sum" axes [0] : i64[1, 10]
// CHECK: graph.slice %ones start [100000] step [1] : i64[1]
// CHECK: graph.scatter {{.*}} axes [0] kind "sum" : i64[10]
// CHECK: graph.scatter %sums, %weights, %at

// An image's rows all go to one table, and no run is empty.
graph.func @image(%counts: i64[1, 10], %ones: i64[3, 100000], %at: i64[3, 100000]) version 1 {
  %a = graph.scatter %counts, %ones, %at axes [1] kind "sum" : i64[1, 10]
  graph.return %a
}
// CHECK: graph.scatter {{.*}} axes [2] kind "sum" : i64[3, 1, 10]
// CHECK-NOT: graph.scatter

graph.func @peaks(%best: i32[10], %x: i32[100000], %at: i64[100000]) version 6 {
  %a = graph.scatter %best, %x, %at axes [0] kind "max" : i32[10]
  graph.return %a
}
// CHECK: graph.full value -2147483648 : i32[2, 10]
// CHECK: graph.scatter {{.*}} axes [1] kind "max" : i32[2, 10]
// CHECK: graph.reduce {{.*}} kind "max" axes [0] : i32[1, 10]
// CHECK: graph.maximum %best
