//! Draws curves as a PNG picture, with one panel for each metric.

use std::io::Cursor;
use std::ops::Range;

use base::{Error, Result};
use model::Number;
use plotters::coord::Shift;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::element::DashedPathElement;
use plotters::prelude::*;

use crate::Curve;

const FONT: &str = "sans-serif";
const PANEL_PIXELS: (u32, u32) = (520, 330);
const LONE_PANEL_PIXELS: (u32, u32) = (860, 480);
const LEGEND_ROW_PIXELS: u32 = 22;
const LEGEND_ENTRY_PIXELS: u32 = 260;
const LONGEST_LABEL: usize = 26;
/// A panel whose positive values span more than this factor gets a logarithmic axis.
const LOGARITHMIC_FROM: f64 = 1000.0;
/// Values are clamped to this magnitude for drawing, or the axes' arithmetic would overflow.
const LARGEST_DRAWN: f64 = 1e150;
/// A line with at most this many points gets a dot on each, as a lone point would be invisible.
const MOST_DOTS: usize = 30;
/// Okabe and Ito's colours, which stay distinct with colour blindness.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(213, 94, 0),
    RGBColor(0, 0, 0),
];
const GREY: RGBColor = RGBColor(110, 110, 110);

type Area<'a> = DrawingArea<BitMapBackend<'a>, Shift>;
type Drawn = std::result::Result<(), Box<dyn std::error::Error>>;

/// One metric, with its curve for each run that has one.
pub struct Panel<'a> {
    pub name: &'a str,
    /// Each curve with its run's position in the legend.
    pub curves: Vec<(usize, &'a Curve)>,
}

/// What a symbol in the legend stands for.
enum Key<'a> {
    Run(usize, &'a str),
    Restart,
    NotFinite,
}

/// Draws the panels in a grid, under a legend that has the runs' `labels`.
pub fn draw(panels: &[Panel], labels: &[String]) -> Result<Vec<u8>> {
    let font = epaint_default_fonts::HACK_REGULAR;
    let registered = plotters::style::register_font(FONT, FontStyle::Normal, font);
    registered.map_err(|_| Error::internal("the font for pictures is damaged"))?;

    let columns: u32 = match panels.len() {
        ..=1 => 1,
        2..=4 => 2,
        _ => 3,
    };
    let rows = (panels.len() as u32).div_ceil(columns);
    let (panel_width, panel_height) = if columns == 1 { LONE_PANEL_PIXELS } else { PANEL_PIXELS };
    let width = columns * panel_width;
    let keys = keys(panels, labels);
    let legend_rows = (keys.len() as u32).div_ceil(width / LEGEND_ENTRY_PIXELS);
    let legend_height = legend_rows * LEGEND_ROW_PIXELS + LEGEND_ROW_PIXELS / 2;
    let height = legend_height + rows * panel_height;

    let mut pixels = image::RgbImage::new(width, height);
    let mut draw_all = || -> Drawn {
        let whole = BitMapBackend::with_buffer(&mut pixels, (width, height)).into_drawing_area();
        whole.fill(&WHITE)?;
        let (legend, grid) = whole.split_vertically(legend_height);
        draw_legend(&legend, &keys)?;
        for (area, panel) in grid.split_evenly((rows as usize, columns as usize)).iter().zip(panels)
        {
            draw_panel(area, panel)?;
        }
        Ok(whole.present()?)
    };
    draw_all().map_err(Error::internal)?;
    let mut png = Cursor::new(Vec::new());
    pixels.write_to(&mut png, image::ImageFormat::Png).map_err(Error::internal)?;
    Ok(png.into_inner())
}

fn keys<'a>(panels: &[Panel], labels: &'a [String]) -> Vec<Key<'a>> {
    let curves = || panels.iter().flat_map(|panel| &panel.curves).map(|(_, curve)| curve);
    let mut keys: Vec<Key> = labels.iter().enumerate().map(|(run, it)| Key::Run(run, it)).collect();
    if curves().any(|curve| curve.restarts().next().is_some()) {
        keys.push(Key::Restart);
    }
    if curves().any(|curve| !curve.not_finite_at().is_empty()) {
        keys.push(Key::NotFinite);
    }
    keys
}

fn draw_legend(area: &Area, keys: &[Key]) -> Drawn {
    let in_a_row = area.dim_in_pixel().0 / LEGEND_ENTRY_PIXELS;
    for (place, key) in (0..).zip(keys) {
        let x = (place % in_a_row * LEGEND_ENTRY_PIXELS) as i32 + 12;
        let y = (place / in_a_row * LEGEND_ROW_PIXELS) as i32 + 16;
        let label = match *key {
            Key::Run(run, label) => {
                area.draw(&PathElement::new([(x, y), (x + 20, y)], colour(run).stroke_width(3)))?;
                label
            }
            Key::Restart => {
                area.draw(&DashedPathElement::new([(x + 10, y - 8), (x + 10, y + 9)], 4, 2, GREY))?;
                "restart"
            }
            Key::NotFinite => {
                area.draw(&Cross::new((x + 10, y), 4, GREY.stroke_width(2)))?;
                "NaN or infinite"
            }
        };
        area.draw(&Text::new(shortened(label), (x + 26, y - 7), (FONT, 15)))?;
    }
    Ok(())
}

fn draw_panel(area: &Area, panel: &Panel) -> Drawn {
    let (mut xs, mut ys) = (Vec::new(), Vec::new());
    for (_, curve) in &panel.curves {
        for (x, y) in curve.lines().into_iter().flatten() {
            xs.push(x);
            ys.push(y.clamp(-LARGEST_DRAWN, LARGEST_DRAWN));
        }
        xs.extend(curve.not_finite_at());
    }
    let (least, greatest) = extremes(&ys);
    let (first, last) = extremes(&xs);
    let across = padded(first, last, 0.02);
    if least >= 1.0 / LARGEST_DRAWN && greatest / least > LOGARITHMIC_FROM {
        let (bottom, top) = (least / 1.5, greatest * 1.5);
        draw_chart(area, panel, across, (bottom..top).log_scale(), (bottom, top), " (log scale)")
    } else {
        let up = padded(least, greatest, 0.06);
        draw_chart(area, panel, across, up.clone(), (up.start, up.end), "")
    }
}

/// Draws a panel on the vertical axis `up`, which runs from `bottom` to `top`.
fn draw_chart<Y>(
    area: &Area,
    panel: &Panel,
    across: Range<f64>,
    up: Y,
    (bottom, top): (f64, f64),
    scale: &str,
) -> Drawn
where
    Y: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
{
    let mut chart = ChartBuilder::on(area)
        .margin(12)
        .x_label_area_size(42)
        .y_label_area_size(84)
        .build_cartesian_2d(across, up)?;
    let mut counts: Vec<&str> = panel.curves.iter().map(|(_, curve)| curve.axis_name()).collect();
    counts.sort_unstable();
    counts.dedup();
    let tick = |value: &f64| Number(*value).to_string();
    chart
        .configure_mesh()
        .x_desc(counts.join(" or "))
        .y_desc(shortened(panel.name) + scale)
        .x_labels(6)
        .y_labels(6)
        .x_label_formatter(&tick)
        .y_label_formatter(&tick)
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.1))
        .label_style((FONT, 14))
        .axis_desc_style((FONT, 17))
        .draw()?;
    for &(run, curve) in &panel.curves {
        let colour = colour(run);
        for x in curve.restarts() {
            chart.draw_series(DashedLineSeries::new(
                [(x, bottom), (x, top)],
                5,
                4,
                colour.into(),
            ))?;
        }
        for line in curve.lines() {
            let points = || line.iter().map(|&(x, y)| (x, y.clamp(bottom, top)));
            if line.len() <= MOST_DOTS {
                chart.draw_series(points().map(|point| Circle::new(point, 3, colour.filled())))?;
            }
            chart.draw_series(LineSeries::new(points(), colour))?;
        }
        let cross = |x: &f64| Cross::new((*x, top), 4, colour.stroke_width(2));
        chart.draw_series(curve.not_finite_at().iter().map(cross))?;
    }
    Ok(())
}

fn colour(run: usize) -> RGBAColor {
    COLOURS.get(run).map_or_else(|| Palette99::pick(run).to_rgba(), Color::to_rgba)
}

fn extremes(values: &[f64]) -> (f64, f64) {
    let extreme =
        |choose: fn(f64, f64) -> f64| values.iter().copied().reduce(choose).unwrap_or(0.0);
    (extreme(f64::min), extreme(f64::max))
}

/// The range of an axis, with a margin of `share` at each end. It is never empty, nor so narrow that
/// the ticks' five digits could not tell its ends apart.
fn padded(least: f64, greatest: f64, share: f64) -> Range<f64> {
    let size = least.abs().max(greatest.abs());
    let narrowest = if size < 1.0 / LARGEST_DRAWN { 1.0 } else { size / 1000.0 };
    let margin = ((greatest - least) * share).max(narrowest);
    least - margin..greatest + margin
}

fn shortened(label: &str) -> String {
    let label = base::secret::scrub(label);
    let count = label.chars().count();
    if count <= LONGEST_LABEL {
        return label;
    }
    // Keep the end, where metric names and run labels differ most.
    std::iter::once('…').chain(label.chars().skip(count + 1 - LONGEST_LABEL)).collect()
}

#[cfg(test)]
mod tests {
    use analysis::Axis;

    use super::*;

    #[test]
    fn any_values_can_be_drawn() {
        let cases: [&[f64]; 9] = [
            &[0.0],
            &[7.0, 7.0],
            &[f64::NAN],
            &[f64::MAX, f64::MIN, f64::INFINITY],
            &[f64::MAX, 1.0],
            &[5e-324, 1e-320],
            &[5e-324, 1e300],
            &[1.0, 1.0 + f64::EPSILON],
            &[1e-9, 1e9, f64::NAN],
        ];
        for values in cases {
            let mut curve = Curve::new(Axis::Step);
            for (value, step) in values.iter().zip([i64::MAX, i64::MIN, 0]) {
                curve.add(if step == 0 { 2 } else { 1 }, step, *value);
            }
            let panel = Panel { name: "loss \u{202e}損失", curves: vec![(0, &curve)] };
            let picture = image::load_from_memory(&draw(&[panel], &["a".repeat(99)]).unwrap());
            // Below the legend, something has the run's colour.
            let panel = picture.unwrap().crop(0, 34, 860, 480).into_rgb8();
            let RGBColor(red, green, blue) = COLOURS[0];
            assert!(panel.pixels().any(|pixel| pixel.0 == [red, green, blue]), "{values:?}");
        }
    }
}
