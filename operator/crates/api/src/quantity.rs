//! Reads sizes as Kubernetes spells them, such as `10Gi` or `2e9`.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// The size in bytes, or `None` if it is malformed. Floating point is exact enough to compare volumes.
pub fn bytes(Quantity(text): &Quantity) -> Option<u64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = unit(&text[number.len()..])?;
    Some((number.parse::<f64>().ok()? * unit).round() as u64)
}

/// Reads a field that may be a number of bytes or a size.
pub(crate) fn deserialize_bytes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let size = Quantity::deserialize(deserializer)?;
    bytes(&size).ok_or_else(|| D::Error::custom(format!("{:?} is not a size, such as 4Mi", size.0)))
}

fn unit(suffix: &str) -> Option<f64> {
    const DECIMAL: [&str; 7] = ["", "k", "M", "G", "T", "P", "E"];
    const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    if suffix == "m" {
        return Some(1e-3);
    }
    if let Some(power) = DECIMAL.iter().position(|known| *known == suffix) {
        return Some(1000_f64.powi(power as i32));
    }
    let power = BINARY.iter().position(|known| *known == suffix)?;
    Some(1024_f64.powi(power as i32))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_size_is_read() {
        let of = |text: &str| bytes(&Quantity(text.into()));
        assert_eq!(["1.5Gi", "1536Mi", "1610612736", "1610612736000m"].map(of), [Some(3 << 29); 4]);
        assert_eq!(["2G", "2000000k", "2e9"].map(of), [Some(2_000_000_000); 3]);
        assert_eq!(["", "Gi", "1i", "1GB", "1MGi"].map(of), [None; 5]);
    }
}
