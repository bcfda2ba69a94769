// RUN: opc opt %s -p fuse,fold-views,share-buffers,place-loops,promote --target cpu:x86-64-v3

// CHECK-LABEL: @a_tiny_array_lives_in_variables
// CHECK: inlined []
// CHECK-COUNT-2: kernel.scratch : f32[]
// CHECK: kernel.repeat
// CHECK-NOT: kernel.parallel
// CHECK-NOT: offset 4
// CHECK: }
graph.func @a_tiny_array_lives_in_variables(%x: f32[2]) version 4 {
  %r = graph.for i < 1000 carries %a = %x : f32[2] {
    %reversed = graph.slice %a start [1] step [-1] : f32[2]
    %b = graph.add %a, %reversed : f32[2]
    graph.yield %b
  }
  graph.return %r
}

// CHECK-LABEL: @a_recurrence_does_not_wait_for_memory
// CHECK: %[[LAST:.*]] = kernel.scratch : f32[]
// CHECK: kernel.repeat
// CHECK-NEXT: kernel.load %[[LAST]]
graph.func @a_recurrence_does_not_wait_for_memory(%x: f32[1000]) version 4 {
  %r = graph.for i < 999 carries %a = %x : f32[1000] {
    %old = graph.slice %a start [i] step [1] : f32[1]
    %new = graph.exp %old : f32[1]
    %b = graph.update_slice %a, %new start [i + 1] step [1] : f32[1000]
    graph.yield %b
  }
  graph.return %r updates [0]
}

// CHECK-LABEL: @a_carried_integer_is_combined_last
// CHECK: kernel.repeat
// CHECK: %[[OTHERS:.*]] = graph.minimum
// CHECK-NEXT: graph.minimum %[[OTHERS]],
graph.func @a_carried_integer_is_combined_last(%x: i32[1000], %y: i32[1000]) version 4 {
  %r = graph.for i < 999 carries %a = %x : i32[1000] {
    %last = graph.slice %a start [i] step [1] : i32[1]
    %p = graph.slice %y start [i] step [1] : i32[1]
    %q = graph.slice %y start [i + 1] step [1] : i32[1]
    %first = graph.minimum %p, %last : i32[1]
    %new = graph.minimum %q, %first : i32[1]
    %b = graph.update_slice %a, %new start [i + 1] step [1] : i32[1000]
    graph.yield %b
  }
  graph.return %r updates [0]
}
