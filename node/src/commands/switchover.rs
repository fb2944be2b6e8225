//! `switchover`: moves the Primary role to the other node.

use reqwest::Method;

use super::client::Client;
use super::output::Output;
use crate::config::Config;
use crate::http::SwitchedOver;

pub async fn switch_over(config: &Config, output: Output) -> anyhow::Result<()> {
    let client = Client::new(config)?;
    let switched: SwitchedOver = client.call(client.request(Method::POST, "/v1/switchover")?).await?;
    output.show(&switched, [[format!("{} is now Primary", switched.primary)]])
}
