// RUN: opc opt %s -p merge-moments --target cpu:x86-64-v3

// CHECK-LABEL: @each_run_is_squared_about_its_own_mean
// CHECK: graph.reduce %x kind "sum" axes [0] every 4096 partial : f32[256]
// CHECK: kind "sum" axes [0] every 4096
// CHECK: kind "sum" axes [0] every 4096
// CHECK-NOT: f32[1048576]
// CHECK: graph.return
graph.func @each_run_is_squared_about_its_own_mean(%x: f32[1048576]) {
  %0 = graph.reduce %x kind "sum" axes [0] : f32[1]
  %1 = graph.full value 1048576.0 : f32[]
  %2 = graph.divide %0, %1 : f32[1]
  %3 = graph.subtract %x, %2 : f32[1048576]
  %4 = graph.multiply %3, %3 : f32[1048576]
  %5 = graph.reduce %4 kind "sum" axes [0] : f32[1]
  graph.return %5
}

// CHECK-LABEL: @rows_that_stay_in_the_cache_are_left_alone
// CHECK-NOT: every
// CHECK: graph.return
graph.func @rows_that_stay_in_the_cache_are_left_alone(%x: f32[8192, 4096]) {
  %0 = graph.reduce %x kind "max" axes [1] : f32[8192, 1]
  %1 = graph.subtract %x, %0 : f32[8192, 4096]
  %2 = graph.exp %1 : f32[8192, 4096]
  %3 = graph.reduce %2 kind "sum" axes [1] : f32[8192, 1]
  graph.return %3
}
