//! Classifies a name such as `val_loss` or `batch_size` by the words in it.

use serde::{Deserialize, Serialize};

use super::{with_lowercase, words};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Step,
    /// A count that serves as the step if the line has no other, such as `batch` or `episode`.
    Batch,
    Epoch,
    Loss,
    Score,
    /// The best loss or score so far, which often starts as infinity.
    Best,
    GradNorm,
    LearningRate,
    /// A word such as `error` or `cost`, which is a metric only beside a step.
    Vague,
    /// Time, throughput or memory.
    Timing,
    Setting,
    /// A number that is never a metric, such as an id, a port or a rank.
    Ignored,
    Other,
}

/// The data that a metric was measured on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Split {
    Test,
    Validation,
    Train,
    Unknown,
}

impl Split {
    pub fn is_held_out(self) -> bool {
        matches!(self, Self::Test | Self::Validation)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meaning {
    pub role: Role,
    pub split: Split,
    /// The name has no word that narrows it: `train_loss` is plain, and `critic_loss` is not.
    pub is_plain: bool,
}

impl Meaning {
    /// Whether this is the overall training loss, and not a component of it or a validation loss.
    pub fn is_main_loss(self) -> bool {
        self.role == Role::Loss && self.is_plain && !self.split.is_held_out()
    }
}

/// Whether a score's name is that of a reward or a return.
pub fn is_reward(name: &str) -> bool {
    words(name.as_bytes()).any(|word| {
        with_lowercase(word, |word| matches!(word, b"rew" | b"reward" | b"rewards" | b"return"))
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    Loss,
    Score,
    Vague,
    Split(Split),
    /// A word that does not change a name's meaning, such as `avg` in `avg_loss`.
    Neutral,
    /// A word for a part of a model or of a loss, such as `critic` or `kl`.
    Part,
    Step,
    Steps,
    Batch,
    Epoch,
    Best,
    Limit,
    /// A word that marks a setting, unless the name ends in a metric: `loss_scale` is a setting,
    /// but `scale_loss` is not.
    Setting,
    /// A word that makes any name a setting, such as `target` in `target_accuracy`.
    Goal,
    Time,
    Amount,
    Gradient,
    Norm,
    Learning,
    Rate,
    LearningRate,
    Ignored,
    Unknown,
}

pub fn word(text: &[u8]) -> Word {
    with_lowercase(text, |lower| match keyword(lower) {
        Word::Unknown if lower.ends_with(b"loss") => Word::Loss,
        Word::Unknown => {
            // As in `acc1`, `rouge2` and `map50`.
            let digits = lower.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
            let stem =
                if digits > 0 { keyword(&lower[..lower.len() - digits]) } else { Word::Unknown };
            if matches!(stem, Word::Loss | Word::Score) { stem } else { Word::Unknown }
        }
        known => known,
    })
}

#[rustfmt::skip]
fn keyword(lower: &[u8]) -> Word {
    match lower {
        b"loss" | b"losses" | b"nll" | b"crossentropy" => Word::Loss,
        b"acc" | b"accuracy" | b"auc" | b"auroc" | b"aucpr" | b"bleu" | b"bpb" | b"bpc" | b"cer"
        | b"correlation" | b"dice" | b"f1" | b"fid" | b"iou" | b"mae" | b"map" | b"mape" | b"mcc"
        | b"miou" | b"mrr" | b"mse" | b"ndcg" | b"pearson" | b"perplexity" | b"ppl" | b"precision"
        | b"psnr" | b"r2" | b"recall" | b"rew" | b"reward" | b"rewards" | b"rmse" | b"rouge"
        | b"rougel" | b"score" | b"spearman" | b"ssim" | b"top1" | b"top5" | b"wer" => Word::Score,
        b"cost" | b"elbo" | b"entropy" | b"err" | b"error" | b"objective" | b"residual"
        | b"return" => Word::Vague,
        b"train" | b"training" | b"trn" => Word::Split(Split::Train),
        b"dev" | b"eval" | b"evaluation" | b"val" | b"valid" | b"validation" => {
            Word::Split(Split::Validation)
        }
        b"test" | b"testing" => Word::Split(Split::Test),
        b"average" | b"avg" | b"current" | b"final" | b"global" | b"lm" | b"mean" | b"running"
        | b"smoothed" | b"total" | b"trainer" => Word::Neutral,
        b"actor" | b"aux" | b"critic" | b"d" | b"disc" | b"discriminator" | b"g" | b"gen"
        | b"generator" | b"kl" | b"policy" | b"recon" | b"reconstruction" | b"value" => Word::Part,
        b"it" | b"iter" | b"iteration" | b"itr" | b"step" | b"timestep" | b"timesteps" => Word::Step,
        b"iterations" | b"iters" | b"steps" | b"updates" => Word::Steps,
        b"batch" | b"episode" | b"round" | b"update" => Word::Batch,
        b"ep" | b"epoch" => Word::Epoch,
        b"best" | b"highest" | b"lowest" | b"prev" | b"previous" => Word::Best,
        b"max" | b"maximum" | b"min" | b"minimum" => Word::Limit,
        b"accumulation" | b"alpha" | b"beta" | b"clip" | b"coef" | b"coeff" | b"coefficient"
        | b"decay" | b"delta" | b"dim" | b"dropout" | b"epochs" | b"eps" | b"every" | b"factor"
        | b"fn" | b"freq" | b"gamma" | b"interval" | b"lambda" | b"layers" | b"margin" | b"momentum"
        | b"multiplier" | b"n" | b"num" | b"patience" | b"save" | b"scale" | b"scaling" | b"seed"
        | b"size" | b"smoothing" | b"start" | b"tol" | b"tolerance" | b"type" | b"warmup" | b"weight"
        | b"weights" | b"workers" => Word::Setting,
        b"desired" | b"early" | b"expected" | b"goal" | b"mixed" | b"packet" | b"required" | b"stop"
        | b"target" | b"thresh" | b"threshold" | b"use" => Word::Goal,
        b"dt" | b"duration" | b"elapsed" | b"fps" | b"latency" | b"ms" | b"runtime" | b"s" | b"sec"
        | b"second" | b"seconds" | b"speed" | b"throughput" | b"time" => Word::Time,
        b"flops" | b"flos" | b"mem" | b"memory" | b"mfu" | b"samples" | b"tflops" | b"tokens" => {
            Word::Amount
        }
        b"grad" | b"gradient" => Word::Gradient,
        b"gnorm" | b"norm" => Word::Norm,
        b"learning" => Word::Learning,
        b"rate" => Word::Rate,
        b"lr" => Word::LearningRate,
        b"cuda" | b"device" | b"eta" | b"hp" | b"id" | b"idx" | b"line" | b"lineno" | b"pid" | b"port"
        | b"py" | b"rank" | b"timestamp" | b"ts" | b"version" => Word::Ignored,
        _ => Word::Unknown,
    }
}

/// The kinds of [`Word`] that a name contains, as a bit set.
#[derive(Clone, Copy, Default)]
struct Words(u32);

impl Words {
    fn bit(word: Word) -> u32 {
        use Word::*;
        #[rustfmt::skip]
        let index = match word {
            Loss => 0, Score => 1, Vague => 2, Split(_) => 3, Neutral => 4, Part => 5, Step => 6,
            Steps => 7, Batch => 8, Epoch => 9, Best => 10, Limit => 11, Setting => 12, Goal => 13,
            Time => 14, Amount => 15, Gradient => 16, Norm => 17, Learning => 18, Rate => 19,
            LearningRate => 20, Ignored => 21, Unknown => 22,
        };
        1 << index
    }

    fn has(self, word: Word) -> bool {
        self.0 & Self::bit(word) != 0
    }

    /// Whether the name has only these kinds of word, apart from neutral words and splits (`val`).
    fn has_only(self, words: &[Word]) -> bool {
        let free = Self::bit(Word::Neutral) | Self::bit(Word::Split(Split::Unknown));
        self.0 & !words.iter().fold(free, |bits, word| bits | Self::bit(*word)) == 0
    }
}

pub fn meaning(name: &[u8]) -> Meaning {
    let (mut words, mut split, mut last, mut count) =
        (Words::default(), Split::Unknown, Word::Unknown, 0);
    for text in name.split(|byte| !byte.is_ascii_alphanumeric()).filter(|text| !text.is_empty()) {
        last = word(text);
        words.0 |= Words::bit(last);
        count += 1;
        if let Word::Split(named) = last {
            split = split.min(named);
        }
    }
    let is_plain = words.has_only(&[Word::Loss, Word::Score, Word::Step, Word::Batch, Word::Epoch]);
    Meaning { role: role(words, split, last, count), split, is_plain }
}

fn role(words: Words, split: Split, last: Word, count: usize) -> Role {
    let is_metric = words.has(Word::Loss) || words.has(Word::Score);
    let ends_as_metric = matches!(last, Word::Loss | Word::Score);
    let counts = |word| words.has(word) && words.has_only(&[word]) && !split.is_held_out();
    if words.has(Word::Goal) || (words.has(Word::Setting) && !ends_as_metric) {
        Role::Setting
    } else if words.has(Word::Time) && !ends_as_metric {
        Role::Timing
    } else if is_metric && (words.has(Word::Best) || words.has(Word::Limit)) {
        Role::Best
    } else if words.has(Word::Loss) {
        Role::Loss
    } else if words.has(Word::Score) && !words.has(Word::Gradient) {
        Role::Score
    } else if counts(Word::Step) {
        Role::Step
    } else if counts(Word::Batch) || (last == Word::Steps && count == 1) {
        Role::Batch
    } else if counts(Word::Epoch) {
        Role::Epoch
    } else if words.has(Word::Limit) || words.has(Word::Steps) {
        Role::Setting
    } else if words.has(Word::Ignored) || matches!(last, Word::Step | Word::Epoch) {
        Role::Ignored
    } else if words.has(Word::Norm) && (words.has(Word::Gradient) || count == 1) {
        Role::GradNorm
    } else if words.has(Word::LearningRate) || (words.has(Word::Learning) && words.has(Word::Rate))
    {
        Role::LearningRate
    } else if words.has(Word::Vague) {
        if split == Split::Unknown { Role::Vague } else { Role::Score }
    } else if words.has(Word::Amount) {
        Role::Timing
    } else {
        Role::Other
    }
}
