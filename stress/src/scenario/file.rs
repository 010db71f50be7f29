use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::Scenario;

const MAX_BYTES: u64 = 16 << 20;

/// Reads and checks a scenario. The error names the cause and the place.
pub fn load(path: &Path) -> Result<Scenario, String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| error.to_string())? as u64 > MAX_BYTES {
        return Err(format!("the file is larger than {} MiB", MAX_BYTES >> 20));
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let mut json = serde_json::Deserializer::from_str(&text);
    let scenario: Scenario =
        serde_path_to_error::deserialize(&mut json).map_err(|error| error.to_string())?;
    json.end().map_err(|error| error.to_string())?;
    scenario.check()?;
    Ok(scenario)
}

/// Writes `scenario` with one step on each line.
pub fn save(scenario: &Scenario, path: &Path) -> io::Result<()> {
    use serde_json::to_string as json;
    let Scenario { about, workers, limits, tensors, steps, result } = scenario;
    let steps = steps
        .iter()
        .map(|step| Ok(format!("\n    {}", json(step)?)))
        .collect::<io::Result<Vec<_>>>()?;
    let fields = [
        ("about", json(about)?),
        ("workers", json(workers)?),
        ("limits", json(limits)?),
        ("tensors", json(tensors)?),
        ("steps", format!("[{}\n  ]", steps.join(","))),
        ("result", json(result)?),
    ];
    let fields = fields.map(|(name, value)| format!("  \"{name}\": {value}"));
    std::fs::write(path, format!("{{\n{}\n}}\n", fields.join(",\n")))
}
