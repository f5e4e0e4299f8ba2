//! Percentiles and tables.

pub const MIB: f64 = (1 << 20) as f64;

pub fn percentile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

/// Such as "3.1 (2.9 to 3.6)": the median and the range.
pub fn summary(values: impl Iterator<Item = f64>) -> String {
    let values: Vec<f64> = values.collect();
    if values.is_empty() {
        return String::new();
    }
    let [least, median, most] = [0.0, 0.5, 1.0].map(|share| percentile(&values, share));
    let digits = [3.0, 30.0].iter().filter(|bound| median.abs() < **bound).count();
    format!("{median:.digits$} ({least:.digits$} to {most:.digits$})")
}

pub fn heading(title: &str, columns: &[&str]) {
    println!("\n{title}\n\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}
