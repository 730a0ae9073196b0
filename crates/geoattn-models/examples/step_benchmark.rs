//! For the benchmark of a training step: `step_benchmark FILE [DATA…]`.
//!
//! It writes a segmenter's first weights and batch to `FILE`. Then it takes a step for each line on standard input, and
//! answers with its seconds and its loss.

use std::time::Instant;

use geoattn_models::StepBenchmark;

#[global_allocator]
static ALLOCATOR: geoattn_burn::Allocator = geoattn_burn::Allocator;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args_os().skip(1);
    let file = arguments.next().ok_or("expected a file to write")?;
    let mut benchmark = StepBenchmark::new(arguments.map(Into::into).collect())?;
    std::fs::write(file, benchmark.arrays().to_safetensors())?;
    for _ in std::io::stdin().lines() {
        let start = Instant::now();
        let loss = benchmark.step()?;
        println!("{} {loss}", start.elapsed().as_secs_f64());
    }
    Ok(())
}
