//! A field's definition in a file.

use serde::{Deserialize, Serialize};
use shmstat_layout::model::exponential::SCHEMAS;
use shmstat_layout::model::field_type::{COMBINES, EXPORTED_TYPES, NUMBERS};

use crate::{Field, FieldType};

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
    #[serde(skip_serializing_if = "Option::is_none")]
    schema: Option<i8>,
    exported_name: Option<String>,
    exported_type: String,
}

impl FieldRecord {
    pub fn new(field: &Field) -> Self {
        let traits = field.field_type.traits();
        let gauge = match field.field_type {
            FieldType::Gauge { combine, outlives } => Some((combine, outlives)),
            _ => None,
        };
        let schema = match field.field_type {
            FieldType::Exponential { schema } => Some(schema),
            _ => None,
        };
        Self {
            name: field.name.clone(),
            field_type: traits.name.into(),
            number: word(NUMBERS, field.number),
            unit: field.unit.clone(),
            help: field.help.clone(),
            combine: gauge.map(|(combine, _)| word(COMBINES, combine)),
            outlives: gauge.map(|(_, outlives)| outlives),
            bounds: (traits.has_buckets && schema.is_none()).then(|| field.bounds().to_vec()),
            schema,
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
            "exponential_histogram" => {
                let schema = self.schema.filter(|schema| SCHEMAS.contains(schema));
                FieldType::Exponential { schema: schema.ok_or("it needs a schema from -4 to 8")? }
            }
            other => return Err(format!("its type cannot be {other:?}")),
        })
    }
}
