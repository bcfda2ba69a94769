// RUN: opc opt %s -p group-scatters

// CHECK-LABEL: @two_rounds_sort_a_thousand_places
// CHECK: graph.reduce {{.*}} kind "sum" axes [2] : i64[1, 1000, 1]
// CHECK: graph.iota axis 0 : i64[4]
// CHECK: graph.scatter %table, %values, {{.*}}, {{.*}}, %at axes [0] kind "prod" grouped 0
graph.func @two_rounds_sort_a_thousand_places(%table: f32[50, 8], %values: f32[1000, 8], %at: i64[1000, 1]) version 6 {
  %0 = graph.scatter %table, %values, %at axes [0] kind "prod" : f32[50, 8]
  graph.return %0
}

// CHECK-LABEL: @integers_are_added_atomically
// CHECK-NOT: grouped
graph.func @integers_are_added_atomically(%table: i32[50], %values: i32[1000], %at: i64[1000]) {
  %0 = graph.scatter %table, %values, %at axes [0] kind "sum" : i32[50]
  graph.return %0
}

// CHECK-LABEL: @very_wide_rows_have_threads_enough
// CHECK-NOT: grouped
graph.func @very_wide_rows_have_threads_enough(%table: f32[9, 200000], %values: f32[100, 200000], %at: i64[100, 1]) {
  %0 = graph.scatter %table, %values, %at axes [0] kind "sum" : f32[9, 200000]
  graph.return %0
}
