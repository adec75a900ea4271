//! The RDMA ports of this node, as the kernel lists them in sysfs.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// One port of an InfiniBand, RoCE, iWARP or Omni-Path device. What the kernel does not say is `None`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    /// The device, such as `mlx5_0`.
    pub device: String,
    /// The port's number, from 1.
    pub number: u32,
    /// `ACTIVE`, `DOWN`, `INIT` and so on.
    pub state: Option<String>,
    /// Such as `100 Gb/sec (4X EDR)`.
    pub rate: Option<String>,
    /// `InfiniBand` or `Ethernet`.
    pub link_layer: Option<String>,
    /// The IP interface on this port, through which verbs connections are made.
    pub interface: Option<String>,
    /// The MTU of that interface. The port's own is not in sysfs: see [`Available`](super::Available).
    pub interface_mtu: Option<u32>,
}

impl Port {
    /// Whether it can carry traffic. A port with no recorded state is taken to.
    pub fn is_usable(&self) -> bool {
        self.state.as_deref().is_none_or(|state| state.starts_with("ACTIVE"))
    }
}

/// Every port, by device and number.
pub fn ports() -> Vec<Port> {
    ports_under(Path::new("/sys/class"))
}

fn ports_under(class: &Path) -> Vec<Port> {
    let mut ports = Vec::new();
    for (device, folder) in children(&class.join("infiniband")) {
        for (number, port) in children(&folder.join("ports")) {
            let Ok(number) = number.parse::<u32>() else { continue };
            // RoCE names its interface; IPoIB's hangs from the same PCI device, and counts ports from 0.
            let interface = line(&port.join("gid_attrs/ndevs/0")).or_else(|| {
                let is_this_port =
                    |folder: &Path| line(&folder.join("dev_port")) == Some(number.wrapping_sub(1).to_string());
                children(&folder.join("device/net"))
                    .into_iter()
                    .find(|(_, folder)| is_this_port(folder))
                    .map(|(name, _)| name)
            });
            ports.push(Port {
                device: device.clone(),
                number,
                // The file reads "4: ACTIVE".
                state: line(&port.join("state")).and_then(|state| state.rsplit(' ').next().map(String::from)),
                rate: line(&port.join("rate")),
                link_layer: line(&port.join("link_layer")),
                interface_mtu: interface
                    .as_ref()
                    .and_then(|name| line(&class.join("net").join(name).join("mtu"))?.parse().ok()),
                interface,
            });
        }
    }
    ports
}

fn children(folder: &Path) -> Vec<(String, PathBuf)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut found: Vec<_> =
        entries.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path())).collect();
    found.sort();
    found
}

pub(super) fn line(file: &Path) -> Option<String> {
    fs::read_to_string(file).ok().map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn infiniband_and_roce_ports_are_read_with_their_interfaces() {
        let class = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("infiniband/mlx4_0/ports/1/state", "1: DOWN\n"),
            ("infiniband/mlx4_0/ports/2/state", "4: ACTIVE\n"),
            ("infiniband/mlx4_0/ports/2/rate", "56 Gb/sec (4X FDR)\n"),
            ("infiniband/mlx4_0/device/net/ib1/dev_port", "1\n"),
            ("infiniband/rxe0/ports/1/gid_attrs/ndevs/0", "eth2\n"),
            ("net/ib1/mtu", "2044\n"),
        ] {
            let file = class.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
        let ports = ports_under(class.path());
        let seen: Vec<_> = ports
            .iter()
            .map(|port| (&*port.device, port.number, port.is_usable(), port.interface.as_deref()))
            .collect();
        assert_eq!(
            seen,
            [("mlx4_0", 1, false, None), ("mlx4_0", 2, true, Some("ib1")), ("rxe0", 1, true, Some("eth2"))]
        );
        assert_eq!((ports[1].rate.as_deref(), ports[1].interface_mtu), (Some("56 Gb/sec (4X FDR)"), Some(2044)));
    }
}
