"""What shells and systems call the ways in which a process dies."""

DESCRIPTIONS = {
    "segmentation fault": "SIGSEGV",
    "segmentation violation": "SIGSEGV",
    "segfault": "SIGSEGV",
    "abort trap": "SIGABRT",
    "aborted": "SIGABRT",
    "abort": "SIGABRT",
    "iot instruction": "SIGABRT",
    "bus error": "SIGBUS",
    "illegal instruction": "SIGILL",
    "illegal hardware instruction": "SIGILL",
    "floating point exception": "SIGFPE",
    "floating-point exception": "SIGFPE",
    "trace/breakpoint trap": "SIGTRAP",
    "trace/bpt trap": "SIGTRAP",
    "trace trap": "SIGTRAP",
    "bad system call": "SIGSYS",
    "killed": "SIGKILL",
}
_TRANSLATIONS = {
    "SIGSEGV": (
        "段错误|程式記憶體區段錯誤|세그멘테이션 오류|Speicherzugriffsfehler|Erreur de segmentation|"
        "Violación de segmento|Falha de segmentação|Falta de segmentação|Errore di segmentazione|"
        "Ошибка сегментирования|Помилка адресування|Naruszenie ochrony pamięci|"
        "Neoprávněný přístup do paměti (SIGSEGV)|Segmentatiefout|Segmenteringsfel|Parçalama arızası|"
        "Muistialueen ylitys|Szegmentálási hiba|Lỗi phân đoạn|セグメンテーション違反です|セグメンテーション違反|"
        "Помилка сегментування|Segmentierungsfehler"
    ),
    "SIGABRT": (
        "已放弃|中止|중지됨|Abgebrochen|Abandon|Abortado|Annullato|Аварийный останов|Перервано|Przerwane|"
        "Neúspěšně ukončen (SIGABRT)|Afgebroken|Avbruten (SIGABRT)|İptal edildi|Keskeytetty|Félbeszakítva|"
        "Bị hủy bỏ|已中止|アボートしました|Прервано"
    ),
    "SIGBUS": (
        "总线错误|匯流排錯誤|バスエラー|버스 오류|Bus-Zugriffsfehler|Erreur du bus|Error del bus|"
        "Erro no barramento|Erro de bus|Errore di bus|Ошибка шины|Помилка каналу обміну даними|Błąd szyny|"
        "Chyba na sběrnici (neplatná adresa) (SIGBUS)|Busfout|Bussfel|Veri yolu hatası|Väylävirhe|Busz hiba|"
        "Lỗi bus"
    ),
    "SIGILL": (
        "非法指令|無效指令|명령어가 잘못됨|Ungültiger Maschinenbefehl|Instruction non permise|Instrucción ilegal|"
        "Instrução ilegal|Istruzione non consentita|Недопустимая инструкция|Помилкова інструкція|"
        "Błędna instrukcja|Nedovolená instrukce (SIGILL)|Ongeldige instructie|Otillåten instruktion|"
        "Yönerge kuraldışı|Virheellinen käsky|Érvénytelen utasítás|Chỉ lệnh không hợp lệ|不正な命令"
    ),
    "SIGFPE": (
        "浮点数例外|浮點數例外|浮動小数点例外|부동 소수점 예외|Gleitkomma-Ausnahme|Exception en point flottant|"
        "Excepción de coma flotante|Exceção de ponto flutuante|Excepção de vírgula flutuante|"
        "Eccezione in virgola mobile|Исключение в операции с плавающей точкой|Помилка обчислень з рухомою комою|"
        "Błąd w obliczeniach zmiennoprzecinkowych|Výjimka v pohyblivé řádové čárce (SIGFPE)|"
        "Drijvendekomma-berekeningsfout|Flyttalsfel|Gerçel sayı istisnası|Liukulukupoikkeus|Lebegőpontos kivétel|"
        "Ngoại lệ dấu chấm động"
    ),
}
TRANSLATED = {words: name for name, all_words in _TRANSLATIONS.items() for words in all_words.split("|")}
"""A signal as glibc's strsignal puts it in other languages."""
CORE_DUMPED = "core|geheugendump|núcleo|Speicherabzug|zrzut|minnes|çekirdek|памят|знімок|转储|傾印|ダンプ|덤프"
"""One of these is in each of bash's translations of "(core dumped)"."""

WINDOWS_STATUSES = {
    0x40000015: "an abort",
    0x80000003: "a breakpoint",
    0xC0000005: "an access violation",
    0xC0000006: "a mapped file that could not be read",
    0xC000001D: "an illegal instruction",
    0xC000008E: "a floating-point division by zero",
    0xC0000094: "an integer division by zero",
    0xC0000096: "a privileged instruction",
    0xC00000FD: "a stack overflow",
    0xC0000374: "heap corruption",
    0xC0000409: "an abort or a failed check",
    0xC0000417: "an invalid argument to the C runtime",
    0xC000041D: "an exception in a callback",
    0xC06D007E: "a DLL that was not found",
    0xC06D007F: "a function that a DLL lacks",
    0xE06D7363: "a C++ exception",
}
"""Windows has no signals. A process that crashes exits with the code of its exception."""
