//! A local ONNX text classifier, loaded from a directory or from the Hugging Face hub.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use backstop_config::{Onnx, PinnedFile};
use backstop_detect::Class;
use tokenizers::{Encoding, Tokenizer, TruncationParams};
use tokio::sync::{Mutex, Semaphore};

use crate::scoring::Probabilities;

const MAX_CONCURRENT_INFERENCES: usize = 2;

#[derive(PartialEq, Eq, Hash)]
struct CacheKey {
    model_sha256: String,
    tokenizer_sha256: String,
}

pub struct ModelCache {
    download_directory: PathBuf,
    models: Mutex<HashMap<CacheKey, Arc<OnnxModel>>>,
    /// An inference that timed out still holds its permit, so slow inferences cannot accumulate.
    inference_permits: Arc<Semaphore>,
}

impl ModelCache {
    pub fn new(download_directory: PathBuf) -> Self {
        let inference_permits = Arc::new(Semaphore::new(MAX_CONCURRENT_INFERENCES));
        Self { download_directory, models: Mutex::default(), inference_permits }
    }

    pub async fn get_or_load(&self, config: &Onnx) -> anyhow::Result<Arc<OnnxModel>> {
        let key =
            CacheKey { model_sha256: config.model.sha256.clone(), tokenizer_sha256: config.tokenizer.sha256.clone() };
        let mut models = self.models.lock().await;
        if let Some(model) = models.get(&key) {
            return Ok(model.clone());
        }
        let weights = self.read_file(config, &config.model).await?;
        let model = rten::ModelOptions::with_all_ops().prepack_weights(true).load(weights)?;
        let mut tokenizer =
            Tokenizer::from_bytes(self.read_file(config, &config.tokenizer).await?).map_err(|error| anyhow!(error))?;
        // Tokens beyond `max_length` are returned as further, overlapping windows.
        let truncation = TruncationParams { max_length: 512, stride: 64, ..TruncationParams::default() };
        tokenizer.with_padding(None).with_truncation(Some(truncation)).map_err(|error| anyhow!(error))?;
        Ok(models.entry(key).or_insert(Arc::new(OnnxModel { model, tokenizer })).clone())
    }

    /// Downloads `file` first if it is on a hub and is not cached.
    async fn read_file(&self, config: &Onnx, file: &PinnedFile) -> anyhow::Result<Vec<u8>> {
        let Some(repository) = &config.hub else { return file.read() };
        let digest = hex::decode(&file.sha256).context("`sha256` is not hexadecimal")?;
        let cached =
            PinnedFile { path: self.download_directory.join(hex::encode(digest)), sha256: file.sha256.clone() };
        if let Ok(bytes) = cached.read() {
            return Ok(bytes);
        }
        let hub_url = std::env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
        let url = format!("{hub_url}/{repository}/resolve/main/{}", file.path.display());
        let mut request = reqwest::Client::builder().build()?.get(url);
        if let Ok(token) = std::env::var("HF_TOKEN") {
            request = request.bearer_auth(token);
        }
        let bytes = request.send().await?.error_for_status()?.bytes().await?;
        tokio::fs::create_dir_all(&self.download_directory).await?;
        tokio::fs::write(&cached.path, bytes).await?;
        cached.read().with_context(|| format!("{} of {repository}", file.path.display()))
    }

    pub async fn classify_text(&self, config: &Onnx, text: &str) -> anyhow::Result<Probabilities> {
        let model = self.get_or_load(config).await?;
        let labels = config.labels.clone();
        let text = text.to_owned();
        let permit = self.inference_permits.clone().acquire_owned().await?;
        tokio::task::spawn_blocking(move || {
            let _permit = permit;
            model.classify_text(&text, &labels)
        })
        .await?
    }
}

pub struct OnnxModel {
    model: rten::Model,
    tokenizer: Tokenizer,
}

impl OnnxModel {
    /// Returns each class's maximum probability over the windows of `text`.
    fn classify_text(&self, text: &str, labels: &[Class]) -> anyhow::Result<Probabilities> {
        let first_window = self.tokenizer.encode(text, true).map_err(|_| anyhow!("the tokenizer failed"))?;
        let mut maxima = [0f32; 8];
        for window in [&first_window].into_iter().chain(first_window.get_overflowing()) {
            let probabilities = compute_probabilities(&self.compute_logits(window)?, labels)?;
            for (maximum, probability) in maxima.iter_mut().zip(probabilities) {
                *maximum = maximum.max(probability);
            }
        }
        Ok(maxima)
    }

    fn compute_logits(&self, window: &Encoding) -> anyhow::Result<Vec<f32>> {
        let mut inputs = Vec::new();
        for (name, values) in [
            ("input_ids", window.get_ids()),
            ("attention_mask", window.get_attention_mask()),
            ("token_type_ids", window.get_type_ids()),
        ] {
            if let Some(node) = self.model.find_node(name) {
                let values: Vec<_> = values.iter().map(|value| *value as i32).collect();
                inputs.push((node, rten::Value::from_shape([1, values.len()], values)?.into()));
            }
        }
        let output_id = *self.model.output_ids().first().context("the model has no output")?;
        let [output] = self.model.run_n(inputs, [output_id], None)?;
        let (_shape, logits) = output.into_shape_vec::<f32, 2>()?;
        Ok(logits)
    }
}

/// Applies softmax to `logits`, and sums the outputs that have the same label.
fn compute_probabilities(logits: &[f32], labels: &[Class]) -> anyhow::Result<Probabilities> {
    ensure!(
        logits.len() == labels.len(),
        "the model has {} outputs, and `labels` names {}",
        logits.len(),
        labels.len()
    );
    let total: f32 = logits.iter().map(|logit| logit.exp()).sum();
    Ok(Class::MESSAGE_CLASSES.map(|class| {
        let outputs = logits.iter().zip(labels).filter(|(_, label)| **label == class);
        outputs.map(|(logit, _)| logit.exp() / total).sum::<f32>()
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outputs_with_the_same_label_are_summed() {
        let labels = [Class::Normal, Class::Jailbreak, Class::Jailbreak, Class::Crisis];
        assert_eq!(compute_probabilities(&[0.0; 4], &labels).unwrap(), [0.25, 0.5, 0.0, 0.0, 0.0, 0.0, 0.0, 0.25]);
    }

    #[test]
    fn the_label_count_must_equal_the_output_count() {
        let error = compute_probabilities(&[0.0; 2], &[Class::Normal]).unwrap_err();
        assert_eq!(error.to_string(), "the model has 2 outputs, and `labels` names 1");
    }
}
