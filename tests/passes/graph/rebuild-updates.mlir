// RUN: opc opt %s -p rebuild-updates

// CHECK-LABEL: @a_stencil_is_made_anew
// CHECK: graph.concat
// CHECK-NOT: graph.update_slice
graph.func @a_stencil_is_made_anew(%x: f32[100]) version 4 {
  %head = graph.slice %x start [0] step [1] : f32[99]
  %negated = graph.negative %head : f32[99]
  %new = graph.update_slice %x, %negated start [1] step [1] : f32[100]
  graph.return %new updates [0]
}

// CHECK-LABEL: @a_shift_is_left_for_a_move
// CHECK: graph.update_slice
graph.func @a_shift_is_left_for_a_move(%x: f32[100]) version 4 {
  %head = graph.slice %x start [0] step [1] : f32[99]
  %new = graph.update_slice %x, %head start [1] step [1] : f32[100]
  graph.return %new updates [0]
}

// CHECK-LABEL: @elements_that_replace_themselves_are_stored
// CHECK: graph.update_slice
graph.func @elements_that_replace_themselves_are_stored(%x: f32[100]) version 4 {
  %tail = graph.slice %x start [1] step [1] : f32[99]
  %negated = graph.negative %tail : f32[99]
  %new = graph.update_slice %x, %negated start [1] step [1] : f32[100]
  graph.return %new updates [0]
}

// CHECK-LABEL: @an_array_that_is_being_made_takes_its_parts_on_the_way
// CHECK: graph.concat %y, %{{.*}} axis 0
graph.func @an_array_that_is_being_made_takes_its_parts_on_the_way(%x: f32[100], %y: f32[2]) version 4 {
  %e = graph.exp %x : f32[100]
  %new = graph.update_slice %e, %y start [0] step [1] : f32[100]
  graph.return %new
}
