//! Sizes as Kubernetes spells them.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

/// Exact enough to compare volumes.
pub fn bytes(Quantity(text): &Quantity) -> Option<u64> {
    let (number, suffix) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let power = |prefixes: &str, prefix: &str| Some(prefixes.find(prefix).filter(|_| prefix.len() == 1)? as i32 + 1);
    let unit = match (suffix, suffix.strip_suffix('i')) {
        ("", _) => 1.0,
        ("m", _) => 1e-3,
        (_, Some(prefix)) => 1024_f64.powi(power("KMGTPE", prefix)?),
        (prefix, None) => 1000_f64.powi(power("kMGTPE", prefix)?),
    };
    Some((number.parse::<f64>().ok()? * unit).round() as u64)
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
