// RUN: opc opt %s -p fuse,fold-views,share-buffers,place-loops --target cpu:x86-64-v3

// CHECK-LABEL: @independent_loops_become_one_nest
// CHECK-NOT: kernel.repeat
// CHECK: kernel.parallel over [i < 300, j < 200] {
graph.func @independent_loops_become_one_nest(%x: f32[300, 200]) version 4 {
  %r = graph.for i < 300 carries %a = %x : f32[300, 200] {
    %s = graph.for j < 200 carries %b = %a : f32[300, 200] {
      %old = graph.slice %b start [i, j] step [1, 1] : f32[1, 1]
      %new = graph.exp %old : f32[1, 1]
      %c = graph.update_slice %b, %new start [i, j] step [1, 1] : f32[300, 200]
      graph.yield %c
    }
    graph.yield %s
  }
  graph.return %r updates [0]
}

// CHECK-LABEL: @a_recurrence_goes_inside_the_loop_over_its_columns
// CHECK: kernel.parallel over [column < 300] {
// CHECK-NEXT: kernel.repeat index "k" count 199
graph.func @a_recurrence_goes_inside_the_loop_over_its_columns(%x: f32[300, 200]) version 4 {
  %r = graph.for k < 199 carries %a = %x : f32[300, 200] {
    %old = graph.slice %a start [0, k] step [1, 1] : f32[300, 1]
    %new = graph.exp %old : f32[300, 1]
    %b = graph.update_slice %a, %new start [0, k + 1] step [1, 1] : f32[300, 200]
    graph.yield %b
  }
  graph.return %r updates [0]
}

// CHECK-LABEL: @a_recurrence_takes_long_rows_in_blocks
// CHECK: kernel.parallel over [block < 25]
// CHECK-NEXT: kernel.repeat index "k" count 199
// CHECK-NEXT: kernel.parallel over [i1 < min(100000 - 4096*block, 4096)]
graph.func @a_recurrence_takes_long_rows_in_blocks(%x: f32[200, 100000]) version 4 {
  %r = graph.for k < 199 carries %a = %x : f32[200, 100000] {
    %old = graph.slice %a start [k, 0] step [1, 1] : f32[1, 100000]
    %new = graph.exp %old : f32[1, 100000]
    %b = graph.update_slice %a, %new start [k + 1, 0] step [1, 1] : f32[200, 100000]
    graph.yield %b
  }
  graph.return %r updates [0]
}

// CHECK-LABEL: @a_large_body_stays_with_the_host
// CHECK: kernel.repeat index "k" count 199
// CHECK-NEXT: kernel.launch
graph.func @a_large_body_stays_with_the_host(%x: f32[200, 100000]) version 4 {
  %r = graph.for k < 199 carries %a = %x : f32[200, 100000] {
    %old = graph.slice %a start [k, 99999] step [1, -1] : f32[1, 100000]
    %new = graph.exp %old : f32[1, 100000]
    %b = graph.update_slice %a, %new start [k + 1, 0] step [1, 1] : f32[200, 100000]
    graph.yield %b
  }
  graph.return %r updates [0]
}
