//! Holds an interrupt back while files are written, so that no temporary one is left behind.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

static MAY_STOP: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| Arc::new(true.into()));

/// The signal that has come, or 0.
static CAUGHT: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

pub fn listen() -> std::io::Result<()> {
    for signal in [SIGINT, SIGTERM] {
        flag::register_usize(signal, CAUGHT.clone(), signal as usize)?;
        flag::register_conditional_default(signal, MAY_STOP.clone())?;
    }
    // With a handler, a write past the limit on a file's size fails as on a full disk. Without one it kills.
    #[cfg(unix)]
    flag::register(signal_hook::consts::SIGXFSZ, Arc::<AtomicBool>::default())?;
    Ok(())
}

/// An interrupt takes effect when this is dropped. There is one at a time.
pub struct Hold(());

impl Hold {
    #[expect(clippy::new_without_default, reason = "it has an effect")]
    pub fn new() -> Self {
        MAY_STOP.store(false, SeqCst);
        Self(())
    }

    pub fn is_interrupted(&self) -> bool {
        CAUGHT.load(SeqCst) != 0
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        MAY_STOP.store(true, SeqCst);
        if self.is_interrupted() {
            // It fails only for a signal that it does not know.
            let _ = signal_hook::low_level::emulate_default_handler(CAUGHT.load(SeqCst) as i32);
        }
    }
}
