// RUN: opc opt %s -p fuse,fold-views,share-buffers

// CHECK-LABEL: @an_element_is_updated_in_place
// CHECK-NEXT: %new_x = kernel.alloc may_overwrite [0]
// CHECK-NEXT: kernel.repeat
// CHECK: kernel.load %new_x offset 4*i
// CHECK: kernel.store %new_x, %{{.*}} offset 4*i + 4
// CHECK-NOT: kernel.store
// CHECK: graph.return
graph.func @an_element_is_updated_in_place(%x: f32[n]) version 4 {
  %r = graph.for i < n - 1 carries %a = %x : f32[n] {
    %old = graph.slice %a start [i] step [1] : f32[1]
    %b = graph.update_slice %a, %old start [i + 1] step [1] : f32[n]
    graph.yield %b
  }
  graph.return %r updates [0]
}

// CHECK-LABEL: @a_step_that_reads_its_neighbours_swaps_buffers
// CHECK: kernel.repeat
// CHECK: kernel.store %[[NEW:.*]], %
// CHECK: kernel.swap %[[NEW]], %
graph.func @a_step_that_reads_its_neighbours_swaps_buffers(%x: f32[4096]) version 4 {
  %r = graph.for i < 100 carries %a = %x : f32[4096] {
    %reversed = graph.slice %a start [4095] step [-1] : f32[4096]
    %b = graph.add %a, %reversed : f32[4096]
    graph.yield %b
  }
  graph.return %r
}

// Only the row that is overwritten first is saved.
// CHECK-LABEL: @two_rows_change_places
// CHECK-NOT: kernel.alloc : f32[50, 50]
// CHECK: kernel.alloc : f32[1, 50]
// CHECK-NOT: kernel.alloc
graph.func @two_rows_change_places(%x: f32[50, 50]) version 4 {
  %first = graph.slice %x start [0, 0] step [1, 1] : f32[1, 50]
  %last = graph.slice %x start [49, 0] step [1, 1] : f32[1, 50]
  %y = graph.update_slice %x, %last start [0, 0] step [1, 1] : f32[50, 50]
  %z = graph.update_slice %y, %first start [49, 0] step [1, 1] : f32[50, 50]
  graph.return %z updates [0]
}

// CHECK-LABEL: @a_sort_reads_an_argument_that_is_updated_in_place
// CHECK-NEXT: %new_x = kernel.alloc may_overwrite [0]
// CHECK-NOT: kernel.alloc : f32[5000]
graph.func @a_sort_reads_an_argument_that_is_updated_in_place(%x: f32[5000]) version 5 {
  %0 = graph.slice %x start [0] step [1] : f32[100]
  %1 = graph.sort %0 axis 0 : f32[100]
  %y = graph.update_slice %x, %1 start [0] step [1] : f32[5000]
  %2 = graph.slice %y start [50] step [1] : f32[100]
  %3 = graph.sort %2 axis 0 : f32[100]
  %z = graph.update_slice %y, %3 start [50] step [1] : f32[5000]
  graph.return %z updates [0]
}
