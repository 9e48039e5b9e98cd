//! Naming devices: by index, UUID or PCI address.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::probe::worker::protocol::Failure;
use crate::report::model::Device;

/// One item of `--device`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Selector {
    All,
    /// Indices from the first to the last, inclusive.
    Range(u32, u32),
    /// The start of a UUID's digits, in lower case and without dashes.
    Uuid(String),
    /// Domain, bus and device.
    Pci(u32, u32, u32),
}

impl Selector {
    pub fn exactly(device: &Device) -> Self {
        Self::Uuid(uuid_digits(&device.uuid))
    }

    /// Whether it can name no more than one device.
    pub fn is_single(&self) -> bool {
        match self {
            Self::All => false,
            Self::Range(first, last) => first == last,
            Self::Uuid(_) | Self::Pci(..) => true,
        }
    }

    fn matches(&self, device: &Device) -> bool {
        match self {
            Self::All => true,
            Self::Range(first, last) => (*first..=*last).contains(&device.index),
            Self::Uuid(prefix) => uuid_digits(&device.uuid).starts_with(prefix),
            Self::Pci(..) => parse_pci(&device.pci_address).as_ref() == Some(self),
        }
    }
}

/// The visible devices that the selectors name, each once and in the driver's order.
pub fn select(selectors: &[Selector], visible: &[Device]) -> Result<Vec<Device>, Failure> {
    let label = |device: &Device| format!("{} ({})", device.index, device.uuid);
    for selector in selectors {
        let matches: Vec<_> = visible.iter().filter(|d| selector.matches(d)).map(label).collect();
        let beyond =
            matches!(selector, Selector::Range(_, last) if *last as usize >= visible.len());
        let selector = selector.clone();
        if matches.is_empty() || beyond {
            return Err(Failure::NoSuchDevice {
                selector,
                visible: visible.iter().map(label).collect(),
            });
        }
        if selector.is_single() && matches.len() > 1 {
            return Err(Failure::AmbiguousDevice { selector, matches });
        }
    }
    Ok(visible.iter().filter(|d| selectors.iter().any(|s| s.matches(d))).cloned().collect())
}

fn uuid_digits(uuid: &str) -> String {
    let lower = uuid.to_lowercase().replace(['-', '_'], "");
    lower.strip_prefix("gpu").or(lower.strip_prefix("mig")).unwrap_or(&lower).to_owned()
}

fn parse_pci(text: &str) -> Option<Selector> {
    let hex = |part| u32::from_str_radix(part, 16).ok();
    match text.strip_suffix(".0").unwrap_or(text).split(':').collect::<Vec<_>>()[..] {
        [domain, bus, device] => Some(Selector::Pci(hex(domain)?, hex(bus)?, hex(device)?)),
        [bus, device] => Some(Selector::Pci(0, hex(bus)?, hex(device)?)),
        _ => None,
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        // A longer run of digits is the start of a UUID.
        let index = |part: &str| part.parse::<u32>().ok().filter(|_| part.len() <= 4);
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let digits = uuid_digits(text);
        if text.eq_ignore_ascii_case("all") {
            Ok(Self::All)
        } else if let (Some(first), Some(last)) = (index(first), index(last)) {
            if first > last {
                return Err(format!("the range runs backwards; write {last}-{first}"));
            }
            Ok(Self::Range(first, last))
        } else if text.contains(':') {
            parse_pci(text).ok_or("a PCI address looks like 0000:3b:00.0".into())
        } else if !first.is_empty()
            && !last.is_empty()
            && (1..=32).contains(&digits.len())
            && digits.bytes().all(|b| b.is_ascii_hexdigit())
        {
            Ok(Self::Uuid(digits))
        } else {
            Err("expected an index, a range such as 0-3, a UUID, a PCI address or `all`".into())
        }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::All => f.write_str("all"),
            Self::Range(first, last) if first == last => write!(f, "{first}"),
            Self::Range(first, last) => write!(f, "{first}-{last}"),
            Self::Uuid(digits) => write!(f, "GPU-{digits}"),
            Self::Pci(domain, bus, device) => write!(f, "{domain:04x}:{bus:02x}:{device:02x}.0"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_is_understood() {
        for (text, expected) in [
            ("3", Selector::Range(3, 3)),
            (" 0-3", Selector::Range(0, 3)),
            ("ALL", Selector::All),
            ("GPU-12", Selector::Uuid("12".into())),
            ("mig-AB12cd34-56", Selector::Uuid("ab12cd3456".into())),
            ("12345678-1234", Selector::Uuid("123456781234".into())),
            ("00000000:3B:00.0", Selector::Pci(0, 0x3b, 0)),
            ("3b:00.0", Selector::Pci(0, 0x3b, 0)),
        ] {
            assert_eq!(text.parse(), Ok(expected), "{text}");
        }
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "-1", "1-", "3-1", "gpu", "GPU-xyz", "1:2:3:4", "first"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
