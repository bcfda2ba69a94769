// RUN: opc opt %s -p split-depth

// CHECK-LABEL: @runs_that_divide_the_depth_leave_nothing_over
// CHECK: graph.matmul {{.*}} : f32[40, 32, 16]
// CHECK-NEXT: graph.reduce {{.*}} kind "sum" axes [0]
// CHECK-NOT: graph.matmul
graph.func @runs_that_divide_the_depth_leave_nothing_over(%a: f32[32, 50000], %b: f32[50000, 16]) {
  %0 = graph.matmul %a, %b : f32[32, 16]
  graph.return %0
}

// CHECK-LABEL: @a_large_result_has_tiles_enough
// CHECK-NEXT: graph.matmul %a, %b
graph.func @a_large_result_has_tiles_enough(%a: f32[32, 50000], %b: f32[50000, 512]) {
  %0 = graph.matmul %a, %b : f32[32, 512]
  graph.return %0
}

// CHECK-LABEL: @rows_that_are_likely_few_limit_the_runs_by_their_number
// CHECK: graph.matmul {{.*}} : f32[min({{.*}}floordiv{{.*}}), n, 16]
// CHECK: graph.matmul {{.*}} : f32[n, 16]
graph.func @rows_that_are_likely_few_limit_the_runs_by_their_number(
  %a: f32[n, 50000], %b: f32[50000, 16]
) version 1 hints [n = 64] {
  %0 = graph.matmul %a, %b : f32[n, 16]
  graph.return %0
}
