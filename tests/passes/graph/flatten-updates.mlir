// RUN: opc opt %s -p flatten-updates

// a.T[2] = v
// CHECK-LABEL: @through_a_transpose
// CHECK: graph.update_slice %a, %{{.*}} start [0, 2] step [1, 1] : f32[5, 7]
// CHECK-NEXT: graph.return
graph.func @through_a_transpose(%a: f32[5, 7], %v: f32[1, 5]) version 4 {
  %t = graph.transpose %a axes [1, 0] : f32[7, 5]
  %u = graph.update_slice %t, %v start [2, 0] step [1, 1] : f32[7, 5]
  %back = graph.transpose %u axes [1, 0] : f32[5, 7]
  graph.return %back
}

// a[3][1::2] = v
// CHECK-LABEL: @through_a_row
// CHECK-NOT: graph.slice
// CHECK: graph.update_slice %a, %{{.*}} start [3, 1] step [1, 2] : f32[5, 7]
// CHECK-NEXT: graph.return
graph.func @through_a_row(%a: f32[5, 7], %v: f32[3]) version 4 {
  %s = graph.slice %a start [3, 0] step [1, 1] : f32[1, 7]
  %row = graph.reshape %s : f32[7]
  %u = graph.update_slice %row, %v start [1] step [2] : f32[7]
  %back = graph.reshape %u : f32[1, 7]
  %new = graph.update_slice %a, %back start [3, 0] step [1, 1] : f32[5, 7]
  graph.return %new
}

// CHECK-LABEL: @a_transpose_of_a_square_is_not_undone_by_nothing
// CHECK: graph.update_slice %a, %v
// CHECK-NEXT: graph.transpose
graph.func @a_transpose_of_a_square_is_not_undone_by_nothing(%a: f32[5, 5], %v: f32[1, 5]) version 4 {
  %u = graph.update_slice %a, %v start [2, 0] step [1, 1] : f32[5, 5]
  %t = graph.transpose %u axes [1, 0] : f32[5, 5]
  graph.return %t
}

// a[ids] = v, where ids has two axes
// CHECK-LABEL: @a_scatter_in_a_loop_is_of_the_carried_array
// CHECK: %[[NEW:.*]] = graph.scatter %b, %{{.*}}, %{{.*}} axes [0] kind "set" : f32[5, 7]
// CHECK-NEXT: graph.yield %[[NEW]]
graph.func @a_scatter_in_a_loop_is_of_the_carried_array(%a: f32[5, 7], %v: f32[2, 3, 7], %ids: i64[2, 3, 1]) version 4 {
  %last = graph.for i < 9 carries %b = %a : f32[5, 7] {
    %table = graph.reshape %b : f32[1, 5, 7]
    %u = graph.scatter %table, %v, %ids axes [1] kind "set" : f32[1, 5, 7]
    %back = graph.reshape %u : f32[5, 7]
    graph.yield %back
  }
  graph.return %last
}

// a.flat[ids] = v
// CHECK-LABEL: @a_flat_index_is_unravelled
// CHECK: graph.floor_divide
// CHECK: graph.scatter %a, {{.*}} axes [0, 1] kind "set" : f32[5, 7]
// CHECK-NEXT: graph.return
graph.func @a_flat_index_is_unravelled(%a: f32[5, 7], %v: f32[3], %ids: i64[3]) {
  %flat = graph.reshape %a : f32[35]
  %u = graph.scatter %flat, %v, %ids axes [0] kind "set" : f32[35]
  %back = graph.reshape %u : f32[5, 7]
  graph.return %back updates [0]
}
