//! Runs one operator for each line of JSON on standard input, and answers with its time.
//!
//! Staying alive lets the script alternate between this and a peer, so that both meet the same machine.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, bail};
use geoattn::{Mask, PointIndex, RelFlex, Spectral, Wanted};
use ndarray::{Array2, Array3};
use ndarray_npy::{read_npy, write_npy};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    /// Holds `positions.npy`, `v.npy` and, for attention, `q.npy` and `k.npy`.
    folder: PathBuf,
    /// `spectral` reads `frequencies.npy` and `weights.npy`; the others take `scales`.
    mask: String,
    #[serde(default)]
    scales: Vec<f64>,
    #[serde(default)]
    backward: bool,
    /// Also take the gradient of the mask's parameters.
    #[serde(default)]
    learned: bool,
    /// Write the output to `out.npy`.
    #[serde(default)]
    save: bool,
}

struct Inputs {
    folder: PathBuf,
    positions: Array2<f64>,
    qk: Option<[Array3<f32>; 2]>,
    v: Array3<f32>,
}

impl Inputs {
    fn read(folder: &Path) -> Result<Self> {
        let tensor = |name: &str| read_npy(folder.join(name)).with_context(|| name.to_owned());
        let qk = if folder.join("q.npy").exists() { Some([tensor("q.npy")?, tensor("k.npy")?]) } else { None };
        Ok(Self {
            folder: folder.to_owned(),
            positions: read_npy(folder.join("positions.npy"))?,
            qk,
            v: tensor("v.npy")?,
        })
    }
}

fn mask(request: &Request) -> Result<Mask> {
    let scales = request.scales.clone();
    Ok(match request.mask.as_str() {
        "gaussian" => Mask::gaussian(scales)?,
        "laplace" => Mask::laplace(scales)?,
        "poisson" => Mask::poisson(scales)?,
        "radial" => {
            let bump = Mask::radial_from_function(|r| (1.0 - r * r).powi(4), 1.0)?;
            Mask::radial(bump.table().context("a table")?.view(), scales)?
        }
        "spectral" => {
            let frequencies: Array3<f64> = read_npy(request.folder.join("frequencies.npy"))?;
            let weights: Array2<f64> = read_npy(request.folder.join("weights.npy"))?;
            Spectral::new(frequencies.view(), weights.view())?.into()
        }
        other => bail!("unknown mask {other}"),
    })
}

/// A line of the kernel's account of this process, in bytes. Linux only.
fn memory(field: &str) -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix(field))?.trim().strip_suffix(" kB")?;
    Some(kibibytes.parse::<usize>().ok()? * 1024)
}

/// Times everything from the raw positions on: the index, the plan and the operator.
fn run(request: &Request, inputs: &Inputs) -> Result<Value> {
    let (mask, v) = (mask(request)?, inputs.v.view());
    let (relflex, wanted) =
        (RelFlex::new(&mask), Wanted::QKV | if request.learned { Wanted::MASK } else { Wanted::NONE });
    let (before, start) = (memory("VmRSS:"), Instant::now());
    let index = PointIndex::new(inputs.positions.view())?;
    let qkv = inputs.qk.as_ref().map(|[q, k]| [q.view(), k.view(), v]);
    let forward = qkv.map_or_else(|| relflex.fast_mult(v, &index), |qkv| relflex.attention(qkv, &index))?;
    let _gradients = match qkv {
        _ if !request.backward => None,
        Some(qkv) => Some(relflex.attention_backward(qkv, &index, &forward, v, wanted)?),
        None => Some(relflex.fast_mult_backward(v, &index, &forward, v, wanted)?),
    };
    let seconds = start.elapsed().as_secs_f64();
    // The peak is the process's own, so it describes a process's first forward pass.
    let extra = memory("VmHWM:").zip(before).map(|(peak, before)| peak.saturating_sub(before + forward.out.len() * 4));
    if request.save {
        write_npy(request.folder.join("out.npy"), &forward.out)?;
    }
    let plans: Vec<_> = forward.plans.iter().map(ToString::to_string).collect();
    Ok(json!({ "seconds": seconds, "extra_bytes": extra, "plans": plans }))
}

fn main() -> Result<()> {
    let mut loaded: Vec<Inputs> = Vec::new();
    for line in std::io::stdin().lines() {
        let request: Request = serde_json::from_str(&line?)?;
        if !loaded.iter().any(|inputs| inputs.folder == request.folder) {
            loaded.push(Inputs::read(&request.folder)?);
        }
        let inputs = loaded.iter().find(|inputs| inputs.folder == request.folder).context("just loaded")?;
        println!("{}", run(&request, inputs)?);
    }
    Ok(())
}
