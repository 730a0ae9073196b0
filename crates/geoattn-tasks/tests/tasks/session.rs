//! The run folder, driven by a trainer that has no framework.

use std::path::Path;

use geoattn_tasks::classify::Classify;
use geoattn_tasks::points::Batch;
use geoattn_tasks::run::{Arrays, Request, Session, StoredRun};
use geoattn_tasks::{Overrides, Result, Start, Task};
use ndarray::{Array2, ArrayD};

use crate::request;

/// Trains one weight, which sums the batches' features, and breaks off after so many steps.
fn train(folder: &Path, start: Start, break_after: usize) -> Result<()> {
    let overrides = Overrides::default().set("steps", 10).set("points", 16).set("widths", [16]).set("blocks", [0]);
    let request = Request { folder: folder.into(), start, ..request(Task::Classify, overrides) };
    let first_weights = |_: &_| Ok(Arrays::from([("sum".into(), ArrayD::zeros(vec![1]))]));
    let (mut session, mut state) = Session::<Classify>::begin(&request, &first_weights, &mut |_| ())?;
    let classes = session.config.found.classes.len();
    for step in state.history.losses.len()..break_after {
        let sum = session.batch(step)?.features.sum();
        state.weights.values_mut().for_each(|weight| *weight += sum);
        state.history.losses.push(sum);
        let network = |batch: &Batch| Ok(Array2::zeros((batch.orders.len(), classes)));
        if session.finish_step(&mut state, &network, &mut |_| ())? {
            session.save(&state, &mut |_| ())?;
        }
    }
    Ok(())
}

#[test]
fn a_broken_run_resumes_to_the_files_of_a_whole_one() {
    let [whole, broken] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    train(whole.path(), Start::New, 10).unwrap();
    // The last checkpoint is from step 4.
    train(broken.path(), Start::New, 5).unwrap();
    assert!(StoredRun::open(broken.path()).is_err_and(|error| error.to_string().contains("has not finished")));
    assert!(train(broken.path(), Start::New, 10).is_err_and(|error| error.to_string().contains("unfinished run")));
    train(broken.path(), Start::Resume, 10).unwrap();
    for name in ["config.toml", "metrics.csv", "weights.safetensors"] {
        let [whole, broken] = [&whole, &broken].map(|folder| std::fs::read(folder.path().join(name)).unwrap());
        assert!(whole == broken, "{name}");
    }
    let run = StoredRun::open(broken.path()).unwrap();
    assert!(
        run.task == Task::Classify
            && run.weights["sum"].sum() != 0.0
            && !broken.path().join("checkpoint.safetensors").exists()
    );
}
