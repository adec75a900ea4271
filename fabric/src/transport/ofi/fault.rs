//! Puts libfabric's error codes into words, with the remedy where one is known.

use std::ffi::c_int;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use selvedge_libfabric_sys::{FI_EINVAL, FI_ENOMEM, Library};

use super::provider::Provider;
use crate::endpoint::EndpointError;
use crate::error::DESCRIPTORS_REMEDY;

/// How to raise the limit on pinned memory.
pub const MEMLOCK_REMEDY: &str = "raise it with `ulimit -l unlimited` before starting the job (`* - memlock unlimited` \
    in /etc/security/limits.conf allows that; under Slurm, LimitMEMLOCK=infinity for slurmd and \
    `srun --propagate=NONE`; in Docker, `--ulimit memlock=-1`)";

/// How much memory this process may pin, if there is a limit.
pub fn memlock_limit_bytes() -> Option<u64> {
    getrlimit(Resource::RLIMIT_MEMLOCK).ok().map(|(soft, _)| soft).filter(|&soft| soft != RLIM_INFINITY)
}

/// Explains the failures of one provider.
#[derive(Clone)]
pub(super) struct Faults {
    pub library: &'static Library,
    pub provider: Provider,
}

impl Faults {
    /// A failure of `call` that lies with this rank. The sign of `code` differs between providers and releases.
    #[cold]
    pub fn local(&self, call: &str, code: c_int) -> EndpointError {
        EndpointError::Local(self.describe(call, code))
    }

    /// A failure of a transfer, which lies with the connection unless the code says otherwise.
    #[cold]
    pub fn transfer(&self, call: &str, code: c_int) -> EndpointError {
        match code.saturating_abs() {
            FI_ENOMEM | FI_EINVAL | nix::libc::EMFILE => self.local(call, code),
            _ => EndpointError::Connection(self.describe(call, code)),
        }
    }

    /// Passes if `call` returned 0.
    pub fn check(&self, call: &str, code: c_int) -> Result<(), EndpointError> {
        if code == 0 { Ok(()) } else { Err(self.local(call, code)) }
    }

    fn describe(&self, call: &str, code: c_int) -> String {
        let code = code.saturating_abs();
        let what =
            format!("{call} failed on provider {}: {} (code {code})", self.provider.0, self.library.describe(code));
        match remedy(&self.provider, call, code, memlock_limit_bytes()) {
            Some(remedy) => format!("{what}; {remedy}"),
            None => what,
        }
    }
}

fn remedy(provider: &Provider, call: &str, code: c_int, memlock_bytes: Option<u64>) -> Option<String> {
    if code == nix::libc::EMFILE {
        return Some(DESCRIPTORS_REMEDY.into());
    }
    // The kernel answers EPERM, not ENOMEM, when the limit is zero.
    let out_of_memory = matches!(code, FI_ENOMEM | nix::libc::EPERM);
    if out_of_memory && provider.is_rdma(true) {
        return memlock_bytes.map(|bytes| {
            format!("RDMA pins memory, and the memlock limit here is {} KiB: {MEMLOCK_REMEDY}", bytes >> 10)
        });
    }
    (call == "fi_enable" && code == FI_EINVAL && provider.is_rxm() && provider.core() == "verbs").then(|| {
        let size = std::env::var("FI_UNIVERSE_SIZE").unwrap_or_else(|_| "unset, which means 256 or more".to_owned());
        format!(
            "FI_UNIVERSE_SIZE is {size}, and the completion queue that it sizes is probably too large for the device: \
             unset it, or export a smaller one (Soft-RoCE takes at most 240)"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memlock_is_blamed_only_where_memory_is_pinned_and_limited() {
        let (verbs, tcp) = (Provider("verbs;ofi_rxm".into()), Provider("tcp".into()));
        let advice = remedy(&verbs, "fi_tsend", FI_ENOMEM, Some(8 << 20)).unwrap();
        assert!(advice.contains("8192 KiB") && advice.contains("ulimit -l"), "{advice}");
        assert_eq!(remedy(&verbs, "fi_tsend", FI_ENOMEM, None), None);
        assert_eq!(remedy(&tcp, "fi_tsend", FI_ENOMEM, Some(8 << 20)), None);
    }
}
