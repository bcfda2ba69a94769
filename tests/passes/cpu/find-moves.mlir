// RUN: opc opt %s -p rebuild-updates,fuse,fold-views,share-buffers,find-moves

// a[:-1] = a[1:]
// CHECK-LABEL: @whole_rows_are_one_run
// CHECK: %[[FROM:.*]] = kernel.view %new_a offset 400 {{.*}} : f32[800]
// CHECK-NEXT: %[[TO:.*]] = kernel.view %new_a offset 0 {{.*}} : f32[800]
// CHECK-NEXT: kernel.move %[[FROM]], %[[TO]]
// CHECK-NOT: kernel.launch
graph.func @whole_rows_are_one_run(%a: f32[9, 100]) version 4 {
  %s = graph.slice %a start [1, 0] step [1, 1] : f32[8, 100]
  %u = graph.update_slice %a, %s start [0, 0] step [1, 1] : f32[9, 100]
  graph.return %u updates [0]
}

// a[1:, 1:] = a[:-1, :-1]
// CHECK-LABEL: @rows_that_move_up_in_memory_go_last_first
// CHECK: kernel.for over {{.}}[[I:[a-z0-9]+]] < 8]
// CHECK-NEXT: kernel.view %new_a offset 2800 - 400*[[I]]
// CHECK-NEXT: kernel.view %new_a offset 3204 - 400*[[I]]
// CHECK-NEXT: kernel.move
graph.func @rows_that_move_up_in_memory_go_last_first(%a: f32[9, 100]) version 4 {
  %s = graph.slice %a start [0, 0] step [1, 1] : f32[8, 99]
  %u = graph.update_slice %a, %s start [1, 1] step [1, 1] : f32[9, 100]
  graph.return %u updates [0]
}

// a[:500] = a[::2]
// CHECK-LABEL: @another_step_is_no_shift
// CHECK-NOT: kernel.move
graph.func @another_step_is_no_shift(%a: f32[2000]) version 4 {
  %s = graph.slice %a start [0] step [2] : f32[500]
  %u = graph.update_slice %a, %s start [0] step [1] : f32[2000]
  graph.return %u updates [0]
}
