// RUN: opc opt %s -p plan-polls

builtin.module attributes {graph.stage = "kernel"} {

// CHECK-LABEL: @only_a_very_long_sweep_polls
// CHECK: kernel.reduce over [i < 4000000000] polls
// CHECK: kernel.reduce over [j < 4000] :
graph.func @only_a_very_long_sweep_polls(%x: f32[]) {
  %out = kernel.alloc : f32[]
  kernel.launch title "k" {
    kernel.parallel over [] {
      %one = kernel.load %x offset 0 : f32[]
      %long = kernel.reduce over [i < 4000000000] : f32[] {
        %0 = kernel.accumulate %one kind "prod" : f32[]
      }
      %short = kernel.reduce over [j < 4000] : f32[] {
        %1 = kernel.accumulate %long kind "prod" : f32[]
      }
      kernel.store %out, %short offset 0
    }
  }
  graph.return %out
}

// CHECK-LABEL: @a_short_loop_is_left_to_the_one_around_it
// CHECK: kernel.repeat index "i" count n work
// CHECK-NEXT: kernel.repeat index "j" count 100 {
graph.func @a_short_loop_is_left_to_the_one_around_it(%x: f32[n]) {
  %out = kernel.alloc : f32[]
  kernel.launch title "k" inlined [] {
    kernel.parallel over [] {
      kernel.repeat index "i" count n {
        kernel.repeat index "j" count 100 {
          %one = kernel.load %x offset 4*i : f32[]
          kernel.store %out, %one offset 0
        }
      }
    }
  }
  graph.return %out
}

}
