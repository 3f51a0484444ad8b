//! A field's definition in a file.

use serde::{Deserialize, Serialize};

use crate::{Combine, ExportedType, Field, FieldType, Number};

const NUMBERS: &[(Number, &str)] = &[(Number::Integer, "integer"), (Number::Float, "float")];
const COMBINES: &[(Combine, &str)] = &[
    (Combine::Sum, "sum"),
    (Combine::Min, "min"),
    (Combine::Max, "max"),
    (Combine::Latest, "latest"),
    (Combine::Each, "each"),
];
const EXPORTED_TYPES: &[(ExportedType, &str)] = &[
    (ExportedType::Natural, "natural"),
    (ExportedType::Summary, "summary"),
    (ExportedType::Info, "info"),
    (ExportedType::StateSet, "stateset"),
];

fn word<T: PartialEq>(words: &[(T, &str)], value: T) -> String {
    let found = words.iter().find(|(known, _)| *known == value);
    found.map_or("unknown", |(_, word)| word).into()
}

fn meaning<T: Copy>(words: &[(T, &str)], key: &str, word: &str) -> Result<T, String> {
    let found = words.iter().find(|(_, known)| *known == word);
    found.map(|(value, _)| *value).ok_or_else(|| format!("its {key} cannot be {word:?}"))
}

#[derive(Serialize, Deserialize)]
pub(super) struct FieldRecord {
    pub name: String,
    #[serde(rename = "type")]
    pub field_type: String,
    number: String,
    unit: String,
    #[serde(default)]
    help: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    combine: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    outlives: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bounds: Option<Vec<f64>>,
    exported_name: Option<String>,
    exported_type: String,
}

impl FieldRecord {
    pub fn new(field: &Field) -> Self {
        let (field_type, gauge, bounds) = match &field.field_type {
            FieldType::Counter => ("counter", None, None),
            &FieldType::Gauge { combine, outlives } => ("gauge", Some((combine, outlives)), None),
            FieldType::Histogram { bounds } => ("histogram", None, Some(bounds.clone())),
            FieldType::Minimum => ("minimum", None, None),
            FieldType::Maximum => ("maximum", None, None),
            _ => ("unknown", None, None),
        };
        Self {
            name: field.name.clone(),
            field_type: field_type.into(),
            number: word(NUMBERS, field.number),
            unit: field.unit.clone(),
            help: field.help.clone(),
            combine: gauge.map(|(combine, _)| word(COMBINES, combine)),
            outlives: gauge.map(|(_, outlives)| outlives),
            bounds,
            exported_name: field.exported_name.clone(),
            exported_type: word(EXPORTED_TYPES, field.exported_type),
        }
    }

    pub fn to_field(&self) -> Result<Field, String> {
        let number = meaning(NUMBERS, "number", &self.number)?;
        let mut field =
            Field::new(&self.name, self.field_type()?, number).unit(&self.unit).help(&self.help);
        field.exported_name = self.exported_name.clone();
        field.exported_type = meaning(EXPORTED_TYPES, "exported_type", &self.exported_type)?;
        Ok(field)
    }

    fn field_type(&self) -> Result<FieldType, String> {
        Ok(match self.field_type.as_str() {
            "counter" => FieldType::Counter,
            "minimum" => FieldType::Minimum,
            "maximum" => FieldType::Maximum,
            "gauge" => {
                let gauge = self.combine.as_ref().zip(self.outlives);
                let (combine, outlives) = gauge.ok_or("a gauge needs combine and outlives")?;
                let combine = meaning(COMBINES, "combine", combine)?;
                FieldType::Gauge { combine, outlives }
            }
            "histogram" => {
                let bounds = self.bounds.clone().ok_or("a histogram needs bounds")?;
                if !bounds.is_sorted_by(|a, b| a < b) {
                    return Err("its bounds do not rise".into());
                }
                FieldType::Histogram { bounds }
            }
            other => return Err(format!("its type cannot be {other:?}")),
        })
    }
}
