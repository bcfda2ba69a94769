// RUN: opc opt %s -p split-reductions,fuse,fold-views,schedule,exit-early --target cpu:x86-64-v3

// CHECK-LABEL: @a_hit_cancels_the_later_runs
// CHECK: kernel.accumulate {{.*}} kind "max" : bool[]
// CHECK: kernel.cancel
// CHECK: kernel.accumulate {{.*}} kind "argmax" : bool[]
// CHECK: kernel.accumulate {{.*}} kind "argmax" : bool[]
graph.func @a_hit_cancels_the_later_runs(%x: bool[n]) {
  %0 = graph.cast %x : u8[n]
  %1 = graph.reduce %0 kind "argmax" axes [0] : i64[1]
  graph.return %1
}

// CHECK-LABEL: @rows_that_are_results_end_early_but_all_run
// CHECK: kernel.accumulate {{.*}} kind "min" : bool[]
// CHECK-NOT: kernel.cancel
graph.func @rows_that_are_results_end_early_but_all_run(%x: bool[100, 1000]) {
  %0 = graph.cast %x : u8[100, 1000]
  %1 = graph.reduce %0 kind "min" axes [1] : u8[100, 1]
  graph.return %1
}

// CHECK-LABEL: @every_index_is_checked
// CHECK: kernel.index
// CHECK: kernel.accumulate {{.*}} kind "max" : u8[]
// CHECK-NOT: kernel.cancel
graph.func @every_index_is_checked(%x: bool[10], %i: i64[100000]) {
  %0 = graph.gather %x, %i axes [0] : bool[100000]
  %1 = graph.cast %0 : u8[100000]
  %2 = graph.reduce %1 kind "max" axes [0] : u8[1]
  graph.return %2
}
