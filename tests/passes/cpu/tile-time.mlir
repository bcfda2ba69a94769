// RUN: opc opt %s -p fuse,fold-views,share-buffers,place-loops,tile-time --target cpu:x86-64-v3

// CHECK-LABEL: @bands_and_then_their_gaps_take_many_steps
// CHECK: kernel.repeat index "t" count 4 notes [{{.*}}"bands of {{.*}} rows take 32 steps at a time"]
// CHECK-NEXT: kernel.repeat index "gaps" count 2
// CHECK-NEXT: kernel.launch
// CHECK-NEXT: kernel.parallel over [band <
// CHECK-NEXT: kernel.for over [round <
// CHECK-NOT: kernel.swap
// CHECK: graph.return
graph.func @bands_and_then_their_gaps_take_many_steps(%x: f32[4096, 1024]) version 4 {
  %last = graph.for t < 100 carries %u = %x : f32[4096, 1024] {
    %above = graph.slice %u start [0, 0] step [1, 1] : f32[4095, 1024]
    %below = graph.slice %u start [1, 0] step [1, 1] : f32[4095, 1024]
    %sum = graph.add %above, %below : f32[4095, 1024]
    %edge = graph.slice %u start [4095, 0] step [1, 1] : f32[1, 1024]
    %next = graph.concat %sum, %edge axis 0 : f32[4096, 1024]
    graph.yield %next
  }
  graph.return %last
}

// CHECK-LABEL: @a_periodic_boundary_needs_a_far_row
// CHECK-NOT: gaps
// CHECK: graph.return
graph.func @a_periodic_boundary_needs_a_far_row(%x: f32[4096, 1024]) version 4 {
  %last = graph.for t < 100 carries %u = %x : f32[4096, 1024] {
    %above = graph.slice %u start [0, 0] step [1, 1] : f32[4095, 1024]
    %below = graph.slice %u start [1, 0] step [1, 1] : f32[4095, 1024]
    %sum = graph.add %above, %below : f32[4095, 1024]
    %edge = graph.slice %u start [0, 0] step [1, 1] : f32[1, 1024]
    %next = graph.concat %sum, %edge axis 0 : f32[4096, 1024]
    graph.yield %next
  }
  graph.return %last
}
