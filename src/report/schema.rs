//! The JSON Schema of the report, generated from the model.

use schemars::generate::SchemaSettings;

use super::model::{Report, SCHEMA_VERSION};

pub fn render() -> String {
    let generator = SchemaSettings::draft2020_12().for_serialize().into_generator();
    let mut schema = generator.into_root_schema_for::<Report>().to_value();
    schema["title"] = "gpu-streamdiag report".into();
    schema["properties"]["schema_version"]["const"] = SCHEMA_VERSION.into();
    format!("{schema:#}\n")
}
