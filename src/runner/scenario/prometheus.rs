//! The check `prometheus`: an instant query, all of whose values have to be within bounds.

use std::fmt::{self, Display, Formatter};
use std::path::Path;

use serde_json::Value;

use super::failure::StepFailure;
use super::http_probe::Server;
use super::observation::Observation;
use crate::lab::{items, text};
use crate::rules::document::{Field, Fields, Parsed};

#[derive(Debug)]
pub struct Query {
    server: Server,
    expression: String,
    at_least: Option<f64>,
    at_most: Option<f64>,
}

impl Query {
    pub fn read(url: &Field, fields: &Fields) -> Parsed<Self> {
        let number = |field: &Field| {
            let number = field.text()?.parse::<f64>().ok().filter(|number| number.is_finite());
            number.ok_or_else(|| field.problem("expected a number, such as 0.01"))
        };
        let query = Self {
            server: Server::read(url, fields)?,
            expression: fields.required("query")?.text()?.trim().into(),
            at_least: fields.optional("atLeast", number)?,
            at_most: fields.optional("atMost", number)?,
        };
        url.require(!query.server.path.contains('?'), "give the server's own URL, and the expression as `query`")?;
        let is_bounded = query.at_least.or(query.at_most).is_some();
        fields.whole.require(is_bounded, "`prometheus` needs `atLeast` or `atMost`, for the query's values")?;
        let can_hold = query.at_least.zip(query.at_most).is_none_or(|(least, most)| least <= most);
        fields.whole.require(can_hold, "`atLeast` is above `atMost`, so the check can never hold")?;
        Ok(query)
    }

    /// A server that gives no result says nothing about the cluster, so that is an error.
    pub async fn observe(&self, folder: &Path) -> Result<Observation, StepFailure> {
        let parameters =
            form_urlencoded::Serializer::new(String::new()).append_pair("query", &self.expression).finish();
        let path = format!("{}/api/v1/query?{parameters}", self.server.path.trim_end_matches('/'));
        let failed =
            |problem: String| StepFailure::could_not_run(format!("Prometheus at {} {problem}", self.server.url()));
        let answer = self.server.get(&path, folder).await?;
        let (status, body) = answer.map_err(|cause| failed(format!("cannot be reached: {cause}")))?;
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        let data = &answer["data"];
        match (answer["error"].as_str(), text(&data["resultType"])) {
            (Some(error), _) => Err(failed(format!("refuses the query: {error}"))),
            (_, "vector") => Ok(self.judge(items(&data["result"]).map(|series| (&series["metric"], &series["value"])))),
            (_, "scalar") => Ok(self.judge([(&Value::Null, &data["result"])].into_iter())),
            (_, "") => Err(failed(format!("has answered {status}, and with no result"))),
            (_, other) => Err(failed(format!("gives a {other} for the query, and a check needs an instant vector"))),
        }
    }

    /// Each series comes with its labels and its sample.
    fn judge<'a>(&self, series: impl Iterator<Item = (&'a Value, &'a Value)>) -> Observation {
        let values = series.map(|(labels, sample)| (labels, text(&sample[1]).parse().unwrap_or(f64::NAN)));
        let worst = values.min_by(|(_, one), (_, other)| self.margin(*one).total_cmp(&self.margin(*other)));
        let Some((labels, value)) = worst else { return Observation::new(false, "the query's result is empty".into()) };
        let labels = labels.as_object().filter(|labels| !labels.is_empty()).map(|_| format!(" for {labels}"));
        let observation = Observation::new(self.margin(value) >= 0.0, format!("{value}{}", labels.unwrap_or_default()));
        Observation { value: value.is_finite().then_some(value), ..observation }
    }

    /// How far a value is inside the bounds. NaN, which is what 0/0 gives, is outside all.
    fn margin(&self, value: f64) -> f64 {
        let margins = [self.at_least.map(|least| value - least), self.at_most.map(|most| most - value)];
        if value.is_nan() { f64::NEG_INFINITY } else { margins.into_iter().flatten().fold(f64::INFINITY, f64::min) }
    }
}

impl Display for Query {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let bounds = [
            self.at_least.map(|least| format!("at least {least}")),
            self.at_most.map(|most| format!("at most {most}")),
        ];
        let bounds = Vec::from_iter(bounds.into_iter().flatten()).join(" and ");
        write!(f, "`{}` is {bounds} on {}", self.expression, self.server.url())
    }
}
