// RUN: opc opt %s -p group-matrices

// CHECK-LABEL: @small
// CHECK: graph.for matrix < 4
// CHECK: graph.gather {{.*}} : f64[6, 6, 32]
// CHECK: graph.for step < 6
// CHECK-NOT: graph.cholesky
graph.func @small(%a: f64[100, 6, 6]) version 5 {
  %l, %ok = graph.cholesky %a : f64[100, 6, 6], bool[100]
  graph.return %l
}

// A tiny matrix is written out instead, and a few would leave the lanes empty.
// CHECK-LABEL: @others
// CHECK-NEXT: graph.cholesky %tiny
// CHECK-NEXT: graph.cholesky %few
graph.func @others(%tiny: f64[100, 3, 3], %few: f64[5, 6, 6]) version 5 {
  %l, %ok = graph.cholesky %tiny : f64[100, 3, 3], bool[100]
  %m, %fine = graph.cholesky %few : f64[5, 6, 6], bool[5]
  graph.return %l, %m
}
