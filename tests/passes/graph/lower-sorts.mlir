// RUN: opc opt %s -p lower-sorts

// CHECK-LABEL: @a_slice_of_a_sort_is_a_selection
// CHECK-NEXT: graph.sort %x axis 1 start n - 3 : f32[m, 3]
// CHECK-NEXT: start [0, 2] step [1, -1] : f32[m, 3]
graph.func @a_slice_of_a_sort_is_a_selection(%x: f32[m, n]) version 5 {
  %0 = graph.sort %x axis 1 : f32[m, n]
  %1 = graph.slice %0 start [0, n - 1] step [1, -1] : f32[m, n]
  %2 = graph.slice %1 start [0, 0] step [1, 1] : f32[m, 3]
  graph.return %2
}

// CHECK-LABEL: @a_short_row_is_a_network
// CHECK-NOT: graph.sort
// CHECK: graph.minimum
// CHECK-NEXT: graph.maximum
// CHECK-NEXT: graph.concat
graph.func @a_short_row_is_a_network(%x: i32[m, 2]) version 5 {
  %0 = graph.sort %x axis 1 : i32[m, 2]
  graph.return %0
}

// CHECK-LABEL: @a_partition_keeps_the_order_of_what_it_leaves_open
// CHECK: graph.partition %x
graph.func @a_partition_keeps_the_order_of_what_it_leaves_open(%x: f64[1000]) version 5 {
  %ranks = graph.full value 3 : i64[1]
  %0 = graph.partition %x, %ranks axis 0 : f64[1000]
  %1 = graph.slice %0 start [0] step [1] : f64[3]
  graph.return %1
}

// CHECK-LABEL: @a_search_of_a_fixed_table_has_no_loop
// CHECK-NOT: graph.for
// CHECK-COUNT-6: graph.gather
// CHECK-NOT: graph.gather
// CHECK: graph.return
graph.func @a_search_of_a_fixed_table_has_no_loop(%table: i64[100], %x: i64[n]) version 5 {
  %0 = graph.searchsorted %table, %x side "left" : i64[n]
  graph.return %0
}

// CHECK-LABEL: @many_values_start_in_a_tree_of_samples
// CHECK: graph.barrier {{.*}} : f32[256]
// CHECK-COUNT-9: graph.gather
// CHECK-NOT: graph.gather
// CHECK: graph.return
graph.func @many_values_start_in_a_tree_of_samples(%table: f32[1000], %x: f32[4096]) version 5 {
  %0 = graph.searchsorted %table, %x side "right" : i64[4096]
  graph.return %0
}
