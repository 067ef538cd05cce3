//! Checksums. Each input has matched its detector's pattern, and is reduced to digits and uppercase letters.

pub fn is_valid_iban(iban: &[u8]) -> bool {
    let values = iban.iter().skip(4).chain(iban.iter().take(4)).filter_map(|byte| (*byte as char).to_digit(36));
    values.fold(0, |remainder, value| (remainder * if value > 9 { 100 } else { 10 } + value) % 97) == 1
}

pub fn is_valid_luhn(digits: &[u8]) -> bool {
    let weighted = digits.iter().rev().enumerate().map(|(index, digit)| u32::from(digit - b'0') << (index % 2));
    weighted.map(|value| value / 10 + value % 10).sum::<u32>() % 10 == 0
}

/// Validates a Spanish DNI or NIE, a Brazilian CPF, or a United States social security number.
pub fn is_valid_national_id(id: &[u8]) -> bool {
    match id {
        [digits @ .., check_letter] if check_letter.is_ascii_alphabetic() => {
            b"TRWAGMYFPDXBNJZSQVHLCKE".get(parse_number(digits) % 23) == Some(check_letter)
        }
        _ if id.len() == 11 => is_valid_cpf(id),
        _ => is_valid_ssn(id),
    }
}

fn is_valid_cpf(digits: &[u8]) -> bool {
    [9, 10].into_iter().all(|check_index| {
        let weighted = digits.iter().take(check_index).rev().zip(2..).map(|(byte, weight)| parse_digit(*byte) * weight);
        digits.get(check_index).copied().map(parse_digit) == Some(weighted.sum::<usize>() * 10 % 11 % 10)
    })
}

fn is_valid_ssn(digits: &[u8]) -> bool {
    // The pattern matches 9 digits. Shorter input fails closed: it is reported as sensitive.
    let Some((area, rest)) = digits.split_at_checked(3) else { return true };
    let Some((group, serial)) = rest.split_at_checked(2) else { return true };
    !matches!(parse_number(area), 0 | 666 | 900..) && parse_number(group) != 0 && parse_number(serial) != 0
}

/// The NIE prefixes X, Y and Z count as 0, 1 and 2.
fn parse_digit(byte: u8) -> usize {
    usize::from(if byte >= b'X' { byte - b'X' } else { byte - b'0' })
}

fn parse_number(digits: &[u8]) -> usize {
    digits.iter().fold(0, |number, byte| number * 10 + parse_digit(*byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_one_luhn_check_digit_is_valid() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let payload: Vec<u8> = (0..15).map(|_| rng.u8(b'0'..=b'9')).collect();
            let is_valid = |check_digit: &u8| is_valid_luhn(&[payload.as_slice(), &[*check_digit]].concat());
            assert_eq!((b'0'..=b'9').filter(is_valid).count(), 1, "{payload:?}");
        }
    }

    #[test]
    fn rejects_unassigned_social_security_numbers() {
        assert!(is_valid_national_id(b"123456789"));
        for number in ["666456789", "900456789", "123006789", "123450000"] {
            assert!(!is_valid_national_id(number.as_bytes()), "{number}");
        }
    }
}
